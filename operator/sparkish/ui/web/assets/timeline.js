// Draws every task attempt over time. A canvas keeps 100,000 tasks fast.
//
// A `plot` describes one drawing:
// { context, width, layout, startTime, endTime, pixelsPerSecond, getX, getTime, colors }.

const MIN_TICK_SPACING_PIXELS = 80;
const MIN_LABELED_TASK_PIXELS = 110;
const STRIPED_SWATCH_STYLE =
  "background: repeating-linear-gradient(135deg, var(--locality-2) 0 2px, var(--surface) 0 4px)";

// `plot` is the latest drawing. timeline_controls.js writes the other fields: `gestureRange` replaces the zoom
// range during a pan or pinch, and `focusedTask` is { stageKey, partition, attempt }, which survives a refresh.
const timelineState = { plot: null, gestureRange: null, focusedTask: null };

// Return the index of the focused task, or -1.
function findFocusedTask({ timeline, stages }) {
  if (!timelineState.focusedTask) return -1;
  const { stageKey, partition, attempt } = timelineState.focusedTask;
  const stageIndex = stages.findIndex((stage) => getStageKey(stage) === stageKey);
  return timeline.stage.findIndex(
    (index, task) =>
      index === stageIndex && timeline.partition[task] === partition && timeline.attempt[task] === attempt,
  );
}

// Return the smallest round number of seconds between ticks that is at least `minSeconds`.
function chooseTickInterval(minSeconds) {
  const powerOfTen = 10 ** Math.floor(Math.log10(minSeconds));
  const intervals =
    minSeconds > 10
      ? [15, 30, 60, 120, 300, 600, 1800, 3600, 3600 * Math.ceil(minSeconds / 3600)]
      : [1, 2, 5, 10].map((factor) => factor * powerOfTen);
  return intervals.find((interval) => interval >= minSeconds);
}

function drawAxis({ context, width, startTime, endTime, pixelsPerSecond, getX, colors }, layout) {
  const interval = chooseTickInterval(MIN_TICK_SPACING_PIXELS / pixelsPerSecond);
  for (let tickIndex = Math.ceil(startTime / interval); tickIndex * interval <= endTime; tickIndex++) {
    const time = tickIndex * interval;
    const label =
      interval < 15
        ? `${time.toFixed(Math.max(0, -Math.floor(Math.log10(interval))))} s`
        : formatDuration(time).replace(/\.0| 0 (s|min)$/, "");
    context.fillStyle = colors.border;
    context.fillRect(Math.round(getX(time)), 4, 1, layout.height);
    context.fillStyle = colors.muted;
    const labelLeft = getX(time) + 5;
    if (labelLeft + context.measureText(label).width < width) context.fillText(label, labelLeft, 10);
  }
}

// Draw the zone, node and executor columns. Rows that agree in all columns so far share one label.
function drawRowLabels({ context, width, colors }, { rows, labelColumns }) {
  labelColumns.forEach((getLabel, columnIndex) => {
    const getGroupKey = (row) =>
      labelColumns
        .slice(0, columnIndex + 1)
        .map((getColumnLabel) => getColumnLabel(row.executor))
        .join("\n");
    const left = columnIndex * LABEL_COLUMN_WIDTH;
    for (const group of Map.groupBy(rows, getGroupKey).values()) {
      const [top, bottom] = [group[0].top, group.at(-1).bottom];
      context.fillStyle = colors.border;
      context.fillRect(left, top, width, 1);
      if (bottom - top < 11) continue;
      let label = getLabel(group[0].executor);
      // Truncate the start, because the names of nodes and zones differ in their suffixes.
      while (context.measureText(label).width > LABEL_COLUMN_WIDTH - 8) label = `…${label.slice(2)}`;
      context.fillStyle = columnIndex === labelColumns.length - 1 ? colors.muted : colors.text;
      context.fillText(label, left, (top + bottom) / 2 + 1);
    }
  });
}

// Draw the zone, node and executor in one line above each row.
function drawRowLabelLines({ context, width, colors }, { rows, labelColumns }) {
  for (const { executor, top } of rows) {
    context.fillStyle = colors.border;
    context.fillRect(0, top, width, 1);
    context.fillStyle = colors.muted;
    const labels = labelColumns.map((getLabel) => getLabel(executor)).filter(Boolean);
    context.fillText(labels.reverse().join(" · "), 2, top + LABEL_LINE_HEIGHT / 2 + 1);
  }
}

// Shade each executor's row from its registration to its removal.
function drawExecutorLifetimes({ context, startTime, getX, colors }, app, rows) {
  context.fillStyle = colors.surfaceSubtle;
  for (const { executor, top, bottom } of rows) {
    const left = getX(Math.max(startTime, executor.start));
    context.fillRect(left, top, Math.max(0, getX(getEndTime(app, executor)) - left), bottom - top);
  }
}

function getTaskLabelColor(category, colors) {
  if (category === CATEGORY_KILLED) return colors.text;
  return category === CATEGORY_NO_PREFERENCE || category === CATEGORY_SAME_ZONE ? "#17202c" : "#fff";
}

// Draw the stripes, markers and label of `task` over its rectangle.
function drawTaskDecorations({ context, colors }, app, task, left, top, width, height) {
  const { timeline } = app;
  const isUnfinished = isTaskUnfinished(timeline, task);
  const markerHeight = Math.min(3, height / 2);
  if (isUnfinished) drawStripes(context, left, top, width, height, colors.surface);
  context.fillStyle = colors.text;
  if (timeline.speculative[task]) context.fillRect(left, top, width, markerHeight);
  if (isTaskRetry(timeline, task)) context.fillRect(left, top + height - markerHeight, width, markerHeight);
  if (width < MIN_LABELED_TASK_PIXELS || height < 12) return;
  if (!isUnfinished) context.fillStyle = getTaskLabelColor(getTaskCategory(timeline, task), colors);
  const label = `partition ${timeline.partition[task]}${isUnfinished ? `, ${getUnfinishedLabel(app)}` : ""}`;
  context.fillText(label, left + 5, top + height / 2 + 0.5, width - 8);
}

// Draw the tasks of `lane`. Unless `highlightedStageIndex` is null, those of other stages are dimmed.
function drawTaskLane(plot, app, lane, top, height, highlightedStageIndex) {
  const { context, startTime, endTime, getX, colors } = plot;
  const { timeline } = app;
  // Adjacent rectangles of one style are filled as one. A canvas call per task would dominate a large run.
  let span = { left: 0, right: -1, category: 0, alpha: 1 };
  const fillSpan = () => {
    context.globalAlpha = span.alpha;
    context.fillStyle = colors.byCategory[span.category];
    if (span.right > span.left) context.fillRect(span.left, top, span.right - span.left, height);
    span.left = span.right;
  };
  let drawnRight = -1;
  for (const task of lane) {
    const taskStart = getTaskStart(timeline, task);
    const taskEnd = getTaskEnd(timeline, task);
    if (taskStart > endTime) break;
    if (taskEnd < startTime) continue;
    const exactLeft = getX(Math.max(startTime, taskStart));
    const exactRight = getX(Math.min(endTime, taskEnd));
    const category = getTaskCategory(timeline, task);
    const isFailed = category === CATEGORY_FAILED;
    // Of the tasks within one pixel only the first is drawn, but a failed task always is.
    if (exactRight <= drawnRight && !isFailed) continue;
    const left = Math.max(
      Math.floor(exactLeft),
      isFailed ? 0 : Math.min(drawnRight, Math.floor(exactLeft) + 2),
    );
    const width = Math.max(isFailed ? 2 : 1, Math.ceil(exactRight) - left);
    // A one-pixel gap separates consecutive tasks that are wide enough.
    const filledWidth = width - (width > 3 ? 1 : 0);
    drawnRight = Math.max(drawnRight, left + width);
    const alpha = highlightedStageIndex === null || timeline.stage[task] === highlightedStageIndex ? 1 : 0.22;
    if (left !== span.right || category !== span.category || alpha !== span.alpha) {
      fillSpan();
      span = { left, right: left, category, alpha };
    }
    span.right += filledWidth;
    const hasMarker = timeline.attempt[task] || timeline.speculative[task] || isTaskUnfinished(timeline, task);
    if (hasMarker || filledWidth >= MIN_LABELED_TASK_PIXELS) {
      fillSpan();
      drawTaskDecorations(plot, app, task, left, top, filledWidth, height);
    }
  }
  fillSpan();
  context.globalAlpha = 1;
}

function drawTaskOutline({ context, startTime, endTime, getX, colors }, timeline, task, top, height) {
  const left = getX(Math.max(startTime, getTaskStart(timeline, task)));
  const right = getX(Math.min(endTime, getTaskEnd(timeline, task)));
  context.strokeStyle = colors.text;
  context.lineWidth = 2;
  if (right >= left) context.strokeRect(left, top, right - left, height);
}

function drawStageLanes({ context, startTime, endTime, getX, colors }, app, lanes, highlightedStageIndex) {
  lanes.forEach((lane, laneIndex) => {
    const top = AXIS_HEIGHT + laneIndex * STAGE_LANE_HEIGHT;
    for (const stage of lane) {
      const left = getX(Math.max(startTime, stage.start));
      const width = getX(Math.min(endTime, getEndTime(app, stage))) - left;
      if (width <= 0) continue;
      const isHighlighted = stage === app.stages[highlightedStageIndex];
      context.fillStyle = isHighlighted ? colors.accent : colors.border;
      context.fillRect(left, top, Math.max(1, width - 1), STAGE_LANE_HEIGHT - 2);
      const labels = [`Stage ${formatStageId(stage)}: ${stage.name}`, `Stage ${stage.id}`, `${stage.id}`];
      const fittingLabel = labels.find((label) => context.measureText(label).width < width - 10);
      context.fillStyle = isHighlighted ? "#fff" : colors.text;
      context.fillText(fittingLabel ?? "", left + 5, top + 9.5);
    }
  });
}

// Return [swatchStyle, label] for only the categories and markers that occur.
function computeTimelineLegend(timeline) {
  const categories = new Set(timeline.stage.map((_, task) => getTaskCategory(timeline, task)));
  const getMarkerStyle = (edge) => `background: var(--locality-2); border-${edge}: 3px solid var(--text)`;
  return [
    ...CATEGORY_LABELS.map(
      (label, category) => categories.has(category) && [`background: var(--${CATEGORY_COLORS[category]})`, label],
    ),
    timeline.stage.some((_, task) => isTaskRetry(timeline, task)) && [getMarkerStyle("bottom"), "Retry"],
    timeline.speculative.includes(1) && [getMarkerStyle("top"), "Speculative copy"],
  ].filter(Boolean);
}

function createPlot(app, canvas, startTime, endTime) {
  const layout = computeTimelineLayout(app, canvas.clientWidth);
  const { context, width } = prepareCanvas(canvas, layout.height);
  const pixelsPerSecond = (width - layout.plotLeft) / (endTime - startTime);
  const getX = (time) => layout.plotLeft + (time - startTime) * pixelsPerSecond;
  const getTime = (x) => Math.max(startTime, Math.min(endTime, startTime + (x - layout.plotLeft) / pixelsPerSecond));
  const colors = {
    byCategory: CATEGORY_COLORS.map(resolveColor),
    text: resolveColor("text"),
    muted: resolveColor("muted"),
    border: resolveColor("border"),
    accent: resolveColor("accent"),
    surface: resolveColor("surface"),
    surfaceSubtle: resolveColor("surface-subtle"),
  };
  return { context, width, layout, startTime, endTime, pixelsPerSecond, getX, getTime, colors };
}

function drawTimeline(app, plot, highlightedStageIndex, focusedTask) {
  const { layout } = plot;
  drawExecutorLifetimes(plot, app, layout.rows);
  drawAxis(plot, layout);
  if (!layout.isNarrow) drawRowLabels(plot, layout);
  if (layout.hasLabelLines) drawRowLabelLines(plot, layout);
  drawStageLanes(plot, app, layout.stageLanes, highlightedStageIndex);
  const taskHeight = layout.laneHeight - (layout.laneHeight > 6 ? 2 : 0);
  for (const row of layout.rows) {
    row.lanes.forEach((lane, laneIndex) => {
      const top = row.lanesTop + 1 + laneIndex * layout.laneHeight;
      drawTaskLane(plot, app, lane, top, taskHeight, highlightedStageIndex);
      if (lane.includes(focusedTask)) drawTaskOutline(plot, app.timeline, focusedTask, top, taskHeight);
    });
  }
}

// Return the number of tasks that are not retained, and the time at which the full timeline starts.
function computeTimelineExtent({ timeline, work: totals }) {
  const endedCount = timeline.stage.filter((_, task) => !isTaskUnfinished(timeline, task)).length;
  const evictedCount = Math.max(0, countAttempts(totals) - endedCount);
  const startTime = evictedCount ? computeMin(timeline.stage.map((_, task) => getTaskStart(timeline, task))) : 0;
  return { evictedCount, startTime };
}

function renderTimeline(app) {
  const container = getElement("timeline");
  container.closest("section").hidden = !app.timeline.stage.length;
  if (!app.timeline.stage.length) return;
  // These depend only on the data, so they are cached on it.
  const extent = (app.timelineExtent ??= computeTimelineExtent(app));
  const legend = (app.timelineLegend ??= computeTimelineLegend(app.timeline));
  const { stage, isDefault } = resolveSelection(app);
  const zoomRange = timelineState.gestureRange ?? getZoomRange();
  const focusedTask = findFocusedTask(app);
  const [startTime, endTime] = zoomRange ?? [extent.startTime, app.seconds];
  timelineState.plot = createPlot(app, container.firstChild, startTime, Math.max(endTime, startTime + 1e-6));
  drawTimeline(app, timelineState.plot, isDefault || !stage ? null : app.stages.indexOf(stage), focusedTask);

  updateChildren(
    getElement("legend"),
    legend.map((entry) => createLegendItem(...entry)),
    app.stages.some((candidate) => candidate.running) &&
      createLegendItem(STRIPED_SWATCH_STYLE, app.state === "running" ? "Running" : "Unfinished"),
  );
  updateChildren(
    getElement("timeline-note"),
    extent.evictedCount > 0 &&
      `Not drawn, but included in all totals: ${formatCount(extent.evictedCount, "earlier task")}.`,
  );
  // A running task's duration is omitted, or a screen reader would announce each refresh.
  const taskLines = focusedTask >= 0 && describeTask(app, focusedTask, false).filter(Boolean);
  updateChildren(getElement("timeline-task"), taskLines && taskLines.join(" · "));
  // Unlike `disabled` and `hidden`, this does not remove the focus from a button.
  for (const id of ["zoom-out", "pan-earlier", "pan-later"]) getElement(id).ariaDisabled = `${!zoomRange}`;
  getElement("reset-zoom").ariaDisabled = `${!zoomRange && isDefault}`;
}

registerSection(renderTimeline);
