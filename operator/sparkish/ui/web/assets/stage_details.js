// Renders the selected stage attempt: its totals, and a chart of each partition's duration with the median.

const SKEW_CHART = { height: 118, marginLeft: 56, marginTop: 8, marginBottom: 18 };

// Return the slowest task for each of `barCount` bars. A bar covers several partitions if they outnumber the
// bars, and is a hole in the array if it has no task.
function findSlowestTaskPerBar(timeline, tasks, barCount, firstPartition, partitionCount) {
  const slowestTasks = new Array(barCount);
  for (const task of tasks) {
    const barIndex = Math.floor(((timeline.partition[task] - firstPartition) * barCount) / partitionCount);
    const slowestTask = slowestTasks[barIndex];
    if (slowestTask === undefined || timeline.duration_us[task] > timeline.duration_us[slowestTask]) {
      slowestTasks[barIndex] = task;
    }
  }
  return slowestTasks;
}

function drawSkewChart(app, stage, tasks, canvas) {
  const { timeline } = app;
  const { marginLeft, marginTop } = SKEW_CHART;
  const { context, width } = prepareCanvas(canvas, SKEW_CHART.height);
  const baseline = SKEW_CHART.height - SKEW_CHART.marginBottom;
  const partitions = tasks.map((task) => timeline.partition[task]);
  const [firstPartition, lastPartition] = [computeMin(partitions), computeMax(partitions)];
  const partitionCount = lastPartition - firstPartition + 1;
  const barCount = Math.max(1, Math.min(partitionCount, Math.floor((width - marginLeft) / 3)));
  const barSpacing = Math.min(48, (width - marginLeft) / barCount);
  const barWidth = barSpacing * 0.8;
  const slowestTasks = findSlowestTaskPerBar(timeline, tasks, barCount, firstPartition, partitionCount);
  const maxMicroseconds = computeMax(tasks.map((task) => timeline.duration_us[task])) || 1;
  const getY = (microseconds) => baseline - ((baseline - marginTop) * microseconds) / maxMicroseconds;
  const [categoryColors, mutedColor] = [CATEGORY_COLORS.map(resolveColor), resolveColor("muted")];
  const surfaceColor = resolveColor("surface");
  const labelSpacing = context.measureText(`${lastPartition}`).width + (barSpacing < 10 ? 60 : 10);
  const barsPerLabel = Math.ceil(labelSpacing / barSpacing);
  slowestTasks.forEach((task, barIndex) => {
    const left = marginLeft + barIndex * barSpacing;
    const top = Math.min(baseline - 1, getY(timeline.duration_us[task]));
    context.fillStyle = categoryColors[getTaskCategory(timeline, task)];
    context.fillRect(left, top, barWidth, baseline - top);
    if (isTaskUnfinished(timeline, task)) drawStripes(context, left, top, barWidth, baseline - top, surfaceColor);
    const label = `${timeline.partition[task]}`;
    const labelWidth = context.measureText(label).width;
    if (barIndex % barsPerLabel || left + labelWidth > width) return;
    context.fillStyle = mutedColor;
    context.fillText(label, left + Math.max(0, (barWidth - labelWidth) / 2), baseline + 10);
  });
  context.fillStyle = mutedColor;
  context.fillText(formatDuration(maxMicroseconds / 1e6), 0, marginTop, marginLeft - 6);
  if (stage.skew) {
    const medianY = Math.max(marginTop, Math.round(getY(stage.skew.median_seconds * 1e6)));
    if (medianY > marginTop + 12) context.fillText("median", 0, medianY);
    context.fillStyle = resolveColor("text");
    // A dashed line.
    for (let x = marginLeft; x < marginLeft + barCount * barSpacing; x += 7) {
      context.fillRect(x, medianY, 3, 1);
    }
  }
  canvas.onpointerdown = canvas.onpointermove = (event) => {
    const task = slowestTasks[Math.floor((event.offsetX - marginLeft) / barSpacing)];
    setTooltip(event, task !== undefined && describeTask(app, task));
  };
  canvas.onpointerleave = canvas.onpointercancel = (event) => setTooltip(event, null);
}

function formatDataSize(byteCount, rowCount) {
  const sizes = [byteCount && formatBytes(byteCount), rowCount && formatCount(rowCount, "row")];
  return sizes.filter(Boolean).join(", ") || EMPTY_VALUE;
}

function createStageMetricItems(app, stage) {
  const { work: totals, skew } = stage;
  const slowestTask = findSlowestTask(stage);
  const unfinishedLabel = slowestTask?.is_killed ? "killed" : getUnfinishedLabel(app);
  const slowestSuffix = slowestTask === stage.slowest_unfinished ? `, ${unfinishedLabel}` : "";
  return createDefinitionItems([
    ["Duration", formatDuration(getDuration(app, stage))],
    stage.wait_seconds >= 0.001 && ["Wait for the first task", formatDuration(stage.wait_seconds)],
    ["Tasks succeeded", `${formatNumber(totals.succeeded)} of ${formatNumber(stage.num_tasks)}`],
    ["Failed attempts", formatNonzeroNumber(totals.failed)],
    totals.speculative && [
      "Speculative copies",
      `${formatNumber(totals.speculative)} (${formatNumber(totals.speculative_won)} succeeded)`,
    ],
    skew && ["Median task", formatDuration(skew.median_seconds)],
    slowestTask && [
      "Slowest task",
      `${formatDuration(slowestTask.seconds)} (partition ${slowestTask.partition}${slowestSuffix})`,
    ],
    totals.cpu_seconds && ["CPU time", formatDuration(totals.cpu_seconds)],
    ["Input", formatDataSize(totals.input_bytes, totals.input_rows)],
    ["Output", formatDataSize(totals.output_bytes, totals.output_rows)],
    ["Read", formatBytes(getBytesRead(totals))],
    ["From other zones", formatBytes(totals.read_across_zones)],
    ["Shuffle written", formatBytes(totals.shuffle_written)],
    ["Spilled", formatBytes(totals.spilled)],
  ]);
}

function renderStageDetails(app) {
  const { stage } = resolveSelection(app);
  getElement("stage").hidden = !stage;
  if (!stage) return;
  const { timeline } = app;
  const stageIndex = app.stages.indexOf(stage);
  const tasks = [];
  timeline.stage.forEach((taskStageIndex, task) => taskStageIndex === stageIndex && tasks.push(task));
  const hasSeveralPartitions = tasks.some((task) => timeline.partition[task] !== timeline.partition[tasks[0]]);
  const chartTitle = "Duration of each partition";
  const canvas = createElement("canvas", { role: "img", ariaLabel: chartTitle, style: `height: ${SKEW_CHART.height}px` });
  setSectionContent(
    "stage",
    createElement("h3", {}, `Stage ${formatStageId(stage)}: ${stage.name}`),
    stage.error && createErrorDetails({ key: getStageKey(stage), title: stage.error, isFatal: getStageOutcome(app, stage) === "failed" }),
    stage.call_sites.length > 1 &&
      createElement(
        "ol",
        { className: "call-sites muted", ariaLabel: "Calls in this stage" },
        stage.call_sites.map((callSite) => createElement("li", {}, callSite)),
      ),
    createElement("dl", {}, createStageMetricItems(app, stage)),
    hasSeveralPartitions && [createElement("p", { className: "muted" }, chartTitle), canvas],
  );
  if (hasSeveralPartitions) drawSkewChart(app, stage, tasks, getElement("stage").querySelector("canvas"));
}

registerSection(renderStageDetails);
