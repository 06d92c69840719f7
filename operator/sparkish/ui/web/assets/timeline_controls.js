// Handles the timeline's input: mouse, touch, keyboard and the zoom buttons.

// A shorter pointer movement is a click. A finger is less steady than a mouse.
const getMinDragPixels = (event) => (event.pointerType === "mouse" ? 4 : 10);
const MIN_ZOOM_SECONDS = 1e-4;
const ZOOM_FACTOR = 2;

// Return the range of `duration` seconds from `startTime`, moved and shortened to lie within the run.
function clampRange(startTime, duration) {
  const clampedDuration = Math.min(Math.max(duration, MIN_ZOOM_SECONDS), app.seconds);
  const clampedStart = Math.max(0, Math.min(startTime, app.seconds - clampedDuration));
  return [clampedStart, clampedStart + clampedDuration];
}

function applyZoomRange([startTime, endTime], shouldReplace = false) {
  const isFullRange = endTime - startTime >= app.seconds;
  updateView(isFullRange ? { zoom: null } : buildZoomChange(startTime, endTime), shouldReplace);
}

// Divide the visible duration by `factor`, around the focused task if it is visible.
function zoomTimeline(factor, shouldReplace) {
  const { startTime, endTime } = timelineState.plot;
  const task = findFocusedTask(app);
  const taskTime = task >= 0 && (getTaskStart(app.timeline, task) + getTaskEnd(app.timeline, task)) / 2;
  const centerTime = taskTime > startTime && taskTime < endTime ? taskTime : (startTime + endTime) / 2;
  const duration = (endTime - startTime) / factor;
  applyZoomRange(clampRange(centerTime - duration / 2, duration), shouldReplace);
}

// Move the visible range by `fraction` of its duration.
function panTimeline(fraction, shouldReplace) {
  const { startTime, endTime } = timelineState.plot;
  applyZoomRange(clampRange(startTime + fraction * (endTime - startTime), endTime - startTime), shouldReplace);
}

function resetTimeline() {
  timelineState.focusedTask = null;
  updateView({ zoom: null, stage: null, job: null });
}

function focusTask(task) {
  const { stage, partition, attempt } = app.timeline;
  const stageKey = getStageKey(app.stages[stage[task]]);
  timelineState.focusedTask = { stageKey, partition: partition[task], attempt: attempt[task] };
}

// Move the focus by `taskStep` tasks within its lane, or by `laneStep` lanes, and pan to it if it is not visible.
function moveTaskFocus(taskStep, laneStep) {
  const { timeline } = app;
  const { layout, startTime, endTime } = timelineState.plot;
  const lanes = layout.rows.flatMap((row) => row.lanes).filter((lane) => lane.length);
  const findTaskFrom = (lane, time) => lane?.find((task) => getTaskEnd(timeline, task) > time) ?? lane?.at(-1);
  const currentTask = findFocusedTask(app);
  const laneIndex = lanes.findIndex((lane) => lane.includes(currentTask));
  let task;
  if (laneIndex < 0) task = findTaskFrom(lanes[0], startTime);
  else if (taskStep) task = lanes[laneIndex][lanes[laneIndex].indexOf(currentTask) + taskStep];
  else task = findTaskFrom(lanes[laneIndex + laneStep], Math.max(startTime, getTaskStart(timeline, currentTask)));
  if (task === undefined) return;
  focusTask(task);
  const taskStart = getTaskStart(timeline, task);
  if (getTaskEnd(timeline, task) > startTime && taskStart < endTime) renderTimeline(app);
  else applyZoomRange(clampRange(taskStart - (endTime - startTime) / 2, endTime - startTime), true);
}

function selectFocusedStage() {
  const stage = app.stages[app.timeline.stage[findFocusedTask(app)]];
  if (stage) updateView(buildStageSelection(stage));
}

function handleTimelineKey(event) {
  // A held key adds only one history entry.
  const { repeat, shiftKey } = event;
  const action = {
    "+": () => zoomTimeline(ZOOM_FACTOR, repeat),
    "=": () => zoomTimeline(ZOOM_FACTOR, repeat),
    "-": () => zoomTimeline(1 / ZOOM_FACTOR, repeat),
    ArrowLeft: () => (shiftKey ? panTimeline(-0.5, repeat) : moveTaskFocus(-1, 0)),
    ArrowRight: () => (shiftKey ? panTimeline(0.5, repeat) : moveTaskFocus(1, 0)),
    ArrowUp: () => moveTaskFocus(0, -1),
    ArrowDown: () => moveTaskFocus(0, 1),
    Enter: selectFocusedStage,
    Escape: resetTimeline,
  }[event.key];
  // The browser's own shortcuts, such as Alt+Left for Back, use these modifiers.
  if (!action || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  action();
}

function getTimelinePoint(event) {
  const { left, top } = getElement("timeline").getBoundingClientRect();
  return { x: event.clientX - left, y: event.clientY - top };
}

// Return the task under the pointer of `event`, or undefined.
function findTaskAtPointer(event) {
  const { timeline } = app;
  const { layout, pixelsPerSecond, getTime } = timelineState.plot;
  const { x, y } = getTimelinePoint(event);
  const row = x >= layout.plotLeft && layout.rows.find(({ top, bottom }) => top <= y && y < bottom);
  if (!row) return undefined;
  const laneIndex = Math.floor((y - row.lanesTop) / layout.laneHeight);
  const lane = row.lanes[Math.max(0, Math.min(laneIndex, row.lanes.length - 1))];
  const time = getTime(x);
  const findWithin = (tolerance) =>
    lane.find(
      (task) => getTaskStart(timeline, task) - tolerance <= time && time <= getTaskEnd(timeline, task) + tolerance,
    );
  return findWithin(0) ?? findWithin(getMinDragPixels(event) / 2 / pixelsPerSecond);
}

function selectAtPointer(event) {
  const { layout, getTime } = timelineState.plot;
  const task = findTaskAtPointer(event);
  if (task !== undefined) {
    focusTask(task);
    selectFocusedStage();
    return;
  }
  const { x, y } = getTimelinePoint(event);
  const stage = layout.stageLanes[Math.floor((y - AXIS_HEIGHT) / STAGE_LANE_HEIGHT)]?.find(
    (candidate) => candidate.start <= getTime(x) && getTime(x) <= getEndTime(app, candidate),
  );
  if (stage) updateView(buildStageSelection(stage));
}

// Hovering shows a task's tooltip, and a click or a tap selects it. A drag zooms to its range, but a finger
// pans a timeline that is already zoomed. A pinch zooms.
function bindTimelinePointers(container) {
  const rangeOverlay = getElement("zoom-selection");
  // The pressed pointers by ID, each { startX, x, time }. `time` is the time that it holds during a pan or pinch.
  const pointers = new Map();
  const endGesture = (event) => {
    pointers.clear();
    timelineState.gestureRange = null;
    rangeOverlay.hidden = true;
    setTooltip(event, null);
  };
  // Return the range that keeps each pointer's `time` under it.
  const computeGestureRange = (first, second) => {
    const { layout, width, pixelsPerSecond } = timelineState.plot;
    const secondsPerPixel = second
      ? Math.abs(second.time - first.time) / Math.max(1, Math.abs(second.x - first.x))
      : 1 / pixelsPerSecond;
    const startTime = first.time - (first.x - layout.plotLeft) * secondsPerPixel;
    return clampRange(startTime, (width - layout.plotLeft) * secondsPerPixel);
  };
  container.onpointerdown = (event) => {
    if (event.button !== 0) return;
    const { x } = getTimelinePoint(event);
    pointers.set(event.pointerId, { startX: x, x });
    for (const pointer of pointers.values()) pointer.time = timelineState.plot.getTime(pointer.x);
    container.setPointerCapture(event.pointerId);
  };
  container.onpointermove = (event) => {
    const pointer = pointers.get(event.pointerId);
    if (!pointer) {
      const task = findTaskAtPointer(event);
      setTooltip(event, event.pointerType !== "touch" && task !== undefined && describeTask(app, task));
      return;
    }
    pointer.x = getTimelinePoint(event).x;
    const dragWidth = Math.abs(pointer.x - pointer.startX);
    const isDragging = dragWidth > getMinDragPixels(event);
    const isPanning = event.pointerType === "touch" && getZoomRange() && (isDragging || timelineState.gestureRange);
    if (pointers.size > 1 || isPanning) {
      timelineState.gestureRange = computeGestureRange(...pointers.values());
      renderTimeline(app);
    }
    rangeOverlay.hidden = !isDragging || timelineState.gestureRange !== null;
    rangeOverlay.style.left = `${Math.min(pointer.x, pointer.startX)}px`;
    rangeOverlay.style.width = `${dragWidth}px`;
    setTooltip(event, null);
  };
  container.onpointerup = (event) => {
    const pointer = pointers.get(event.pointerId);
    if (!pointer) return;
    const { gestureRange, plot } = timelineState;
    const [startTime, endTime] = [pointer.startX, pointer.x].map(plot.getTime).sort((a, b) => a - b);
    endGesture(event);
    if (gestureRange) applyZoomRange(gestureRange);
    else if ((endTime - startTime) * plot.pixelsPerSecond <= getMinDragPixels(event)) selectAtPointer(event);
    else applyZoomRange(clampRange(startTime, endTime - startTime));
  };
  // The browser cancels a touch when it starts to scroll the page.
  container.onpointercancel = (event) => {
    endGesture(event);
    renderTimeline(app);
  };
  container.onpointerleave = (event) => setTooltip(event, null);
}

bindTimelinePointers(getElement("timeline"));
getElement("timeline").onkeydown = handleTimelineKey;
getElement("zoom-in").onclick = () => zoomTimeline(ZOOM_FACTOR);
getElement("zoom-out").onclick = () => zoomTimeline(1 / ZOOM_FACTOR);
getElement("pan-earlier").onclick = () => panTimeline(-0.5);
getElement("pan-later").onclick = () => panTimeline(0.5);
getElement("reset-zoom").onclick = resetTimeline;
