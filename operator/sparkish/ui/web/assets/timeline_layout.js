// Computes the vertical layout of the timeline: the axis, the stage lanes, then one row per executor.
// A row has one lane per task slot. All lengths are in CSS pixels.

const AXIS_HEIGHT = 22;
const STAGE_LANE_HEIGHT = 20;
const MAX_STAGE_LANES = 3;
const LABEL_COLUMN_WIDTH = 84;
// A narrower timeline has no label columns. Each row has a line of text above it instead, if the rows are few.
const MIN_WIDTH_FOR_LABEL_COLUMNS = 640;
const LABEL_LINE_HEIGHT = 15;
const MAX_ROWS_WITH_LABEL_LINES = 24;

// Return `laneCount` arrays of tasks. Events do not identify a slot, so each task gets the first free lane,
// or else the one that becomes free first.
function assignTaskLanes(timeline, tasks, laneCount) {
  const lanes = [];
  const laneEndTimes = [];
  for (const task of tasks.sort((a, b) => getTaskStart(timeline, a) - getTaskStart(timeline, b))) {
    let laneIndex = laneEndTimes.findIndex((endTime) => endTime <= getTaskStart(timeline, task));
    if (laneIndex < 0) {
      laneIndex = lanes.length < laneCount ? lanes.length : laneEndTimes.indexOf(Math.min(...laneEndTimes));
    }
    (lanes[laneIndex] ??= []).push(task);
    laneEndTimes[laneIndex] = Math.max(laneEndTimes[laneIndex] ?? 0, getTaskEnd(timeline, task));
  }
  return Array.from({ length: laneCount }, (_, laneIndex) => lanes[laneIndex] ?? []);
}

// Return arrays of stages that do not overlap. A stage that fits in no lane is omitted.
function assignStageLanes(stages) {
  const lanes = [];
  for (const stage of stages) {
    const freeLane = lanes.find((lane) => (lane.at(-1).end ?? Infinity) <= stage.start);
    if (freeLane) freeLane.push(stage);
    else if (lanes.length < MAX_STAGE_LANES) lanes.push([stage]);
  }
  return lanes;
}

function compareExecutorLocations(a, b) {
  return (
    compareNaturally(a.zone ?? "", b.zone ?? "") ||
    compareNaturally(a.host, b.host) ||
    compareNaturally(a.id, b.id)
  );
}

// Return { executor, lanes } for each executor that is active or has a task.
function computeExecutorRows(app) {
  const { timeline } = app;
  const tasksByExecutor = new Map(timeline.executor_ids.map((executorId) => [executorId, []]));
  timeline.executor.forEach((executorIndex, task) =>
    tasksByExecutor.get(timeline.executor_ids[executorIndex]).push(task),
  );
  return app.executors
    .filter((executor) => executor.slots && (executor.end === null || tasksByExecutor.has(executor.id)))
    .sort(compareExecutorLocations)
    .map((executor) => ({
      executor,
      lanes: assignTaskLanes(timeline, tasksByExecutor.get(executor.id) ?? [], executor.slots),
    }));
}

function computeTimelineLayout(app, width) {
  // The lanes depend only on the data, so they are cached on it.
  const rows = (app.executorRows ??= computeExecutorRows(app));
  const isNarrow = width < MIN_WIDTH_FOR_LABEL_COLUMNS;
  const hasLabelLines = isNarrow && rows.length <= MAX_ROWS_WITH_LABEL_LINES;
  const laneCount = computeSum(rows.map((row) => row.lanes.length));
  const laneHeight = Math.max(2, Math.min(26, Math.floor(300 / laneCount)));
  const stageLanes = assignStageLanes(app.stages);
  let nextRowTop = AXIS_HEIGHT + stageLanes.length * STAGE_LANE_HEIGHT + 3;
  for (const row of rows) {
    row.top = nextRowTop;
    const padding = laneHeight > 6 ? 4 : 1;
    row.lanesTop = row.top + (hasLabelLines ? LABEL_LINE_HEIGHT : padding);
    nextRowTop = row.lanesTop + row.lanes.length * laneHeight + padding;
    row.bottom = nextRowTop;
  }
  // One function per label column, from an executor to its label.
  const labelColumns = [(executor) => executor.host, (executor) => `executor ${executor.id}`];
  if (rows.some((row) => row.executor.zone)) labelColumns.unshift((executor) => executor.zone ?? "");
  return {
    rows,
    stageLanes,
    laneHeight,
    labelColumns,
    isNarrow,
    hasLabelLines,
    height: nextRowTop + 1,
    plotLeft: isNarrow ? 0 : labelColumns.length * LABEL_COLUMN_WIDTH,
  };
}
