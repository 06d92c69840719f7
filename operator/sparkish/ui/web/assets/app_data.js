// Accessors for the page's data. Throughout the scripts, `app` is the JSON of `AppSummary` in summary.py.
//
// Its `work` objects are `TaskTotals`, in which `stopped` counts killed attempts. A task attempt is an index
// into the columns of `app.timeline`. Times are seconds since the application started.

const LOCALITY_LABELS = ["Process local", "Node local", "No preference", "Same zone", "Other zone"];

// A task's category selects its color: its locality level, unless it failed or was killed.
const CATEGORY_NO_PREFERENCE = 2;
const CATEGORY_SAME_ZONE = 3;
const CATEGORY_FAILED = LOCALITY_LABELS.length;
const CATEGORY_KILLED = CATEGORY_FAILED + 1;
const CATEGORY_LABELS = [...LOCALITY_LABELS, "Failed", "Killed"];
const CATEGORY_COLORS = [...LOCALITY_LABELS.map((_, level) => `locality-${level}`), "error", "border"];

const compareNaturally = new Intl.Collator("en", { numeric: true }).compare;
const computeSum = (numbers) => numbers.reduce((total, number) => total + number, 0);
// Unlike Math.max(...numbers), these accept arrays of any length. The maximum of no numbers is 0.
const computeMax = (numbers) => numbers.reduce((maximum, number) => Math.max(maximum, number), 0);
const computeMin = (numbers) => numbers.reduce((minimum, number) => Math.min(minimum, number), Infinity);

// Return the status of a job, stage or task that has not ended.
const getUnfinishedLabel = (app) => (app.state === "running" ? "running" : "unfinished");

// `record` is a job, a stage attempt or an executor. One that has not ended lasts until now.
const getEndTime = (app, record) => record.end ?? app.seconds;
const getDuration = (app, record) => getEndTime(app, record) - record.start;

const getBytesRead = (totals) => totals.read_within_node + totals.read_within_zone + totals.read_across_zones;
const countAttempts = (totals) => totals.succeeded + totals.failed + totals.stopped;

// Return the slowest task that succeeded or did not finish, or undefined. Only the latter has `is_killed`.
function findSlowestTask({ skew, slowest_unfinished: unfinishedTask }) {
  const succeededTask = skew?.slowest[0];
  return unfinishedTask?.seconds > (succeededTask?.seconds ?? 0) ? unfinishedTask : succeededTask;
}

// Return the outcome of a stage attempt that has ended.
function getStageOutcome(app, stage) {
  if (!stage.error) return "succeeded";
  const job = app.jobs.find(({ id }) => id === stage.job_id);
  // The cancellation of a job gives its error to its running stages.
  return job?.outcome === "cancelled" && job.error === stage.error ? "cancelled" : "failed";
}

const getStageKey = (stage) => `${stage.id}.${stage.attempt}`;
const formatStageId = (stage) => (stage.attempt ? `${stage.id} (retry ${stage.attempt})` : `${stage.id}`);
const findLatestAttempt = (app, stageId) => app.stages.findLast((stage) => stage.id === stageId);

function formatExecutor(app, executorId) {
  const host = app.executors.find((executor) => executor.id === executorId)?.host;
  return `executor ${executorId}${host ? ` (${host})` : ""}`;
}

const COPIED_TASK_COLUMNS = ["outcome", "partition", "attempt", "locality", "speculative", "read", "end_us", "duration_us"];

// Replace `data.timeline`, the JSON of `Timeline` in timeline.py, with one array per column, and return `data`.
// `previousTimeline` has the blocks that the driver omitted: it is the timeline whose cursor was in the request.
function decodeTimeline(data, previousTimeline) {
  const { outcomes, cursor, blocks } = data.timeline;
  const columnsByKey = new Map();
  const blockColumns = blocks.map((block) => {
    const key = `${getStageKey(data.stages[block.stage])} ${block.index}`;
    return columnsByKey.set(key, block.columns ?? previousTimeline.columnsByKey.get(key)).get(key);
  });
  const executorIds = [...new Set(blockColumns.flatMap((columns) => columns.executor_ids))];
  const executorIndexes = new Map(executorIds.map((executorId, index) => [executorId, index]));
  const concatenateColumn = (getColumn) => [].concat(...blockColumns.map(getColumn));
  data.timeline = {
    outcomes,
    cursor,
    columnsByKey,
    executor_ids: executorIds,
    stage: concatenateColumn((columns, index) => new Array(columns.executor.length).fill(blocks[index].stage)),
    executor: concatenateColumn((columns) => {
      const indexes = columns.executor_ids.map((executorId) => executorIndexes.get(executorId));
      return columns.executor.map((index) => indexes[index]);
    }),
  };
  for (const name of COPIED_TASK_COLUMNS) data.timeline[name] = concatenateColumn((columns) => columns[name]);
  return data;
}

const getTaskStart = (timeline, task) => (timeline.end_us[task] - timeline.duration_us[task]) / 1e6;
const getTaskEnd = (timeline, task) => timeline.end_us[task] / 1e6;
const getTaskOutcome = (timeline, task) => timeline.outcomes[timeline.outcome[task]];
const isTaskUnfinished = (timeline, task) => getTaskOutcome(timeline, task) === "running";
// A speculative copy also has an attempt number above 0, but is not a retry.
const isTaskRetry = (timeline, task) => timeline.attempt[task] > 0 && !timeline.speculative[task];

// Agrees with FAILED_TASK_OUTCOMES in model/events.py.
function getTaskCategory(timeline, task) {
  const outcome = getTaskOutcome(timeline, task);
  if (outcome === "succeeded" || outcome === "running") return timeline.locality[task];
  return outcome === "killed" || outcome === "commit-denied" ? CATEGORY_KILLED : CATEGORY_FAILED;
}

// Return the lines of the task's description. Those that do not apply are falsy.
function describeTask(app, task, includesElapsedTime = true) {
  const { timeline } = app;
  const stage = app.stages[timeline.stage[task]];
  const executor = formatExecutor(app, timeline.executor_ids[timeline.executor[task]]);
  let attemptSuffix = "";
  if (timeline.speculative[task]) attemptSuffix = ", speculative copy";
  if (isTaskRetry(timeline, task)) attemptSuffix = `, attempt ${timeline.attempt[task] + 1}`;
  const isUnfinished = isTaskUnfinished(timeline, task);
  const outcome = isUnfinished ? getUnfinishedLabel(app) : getTaskOutcome(timeline, task).replace("-", " ");
  const isChanging = isUnfinished && app.state === "running";
  return [
    `Stage ${formatStageId(stage)}, partition ${timeline.partition[task]}${attemptSuffix}`,
    stage.name,
    isChanging && !includesElapsedTime ? outcome : `${formatDuration(timeline.duration_us[task] / 1e6)}, ${outcome}`,
    `${LOCALITY_LABELS[timeline.locality[task]]}, on ${executor}`,
    timeline.read[task] && `Read ${formatBytes(timeline.read[task])}`,
  ];
}
