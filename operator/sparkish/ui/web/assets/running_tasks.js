// The section of the longest-running tasks, and of the stacks that the user requests from the live driver.

// Longer than the driver waits for an executor.
const STACKS_TIMEOUT_MILLISECONDS = 15000;

// `reply` is the JSON of `AppStacks` in model/stacks.py. It stays until the next request, so it can be read.
const stacksRequest = { isPending: false, reply: null, time: null, error: null };

async function requestStacks() {
  if (stacksRequest.isPending) return;
  stacksRequest.isPending = true;
  renderPage();
  try {
    const response = await fetch("stacks.json", {
      method: "POST",
      headers: { "Sparkish-Stacks": "1" },
      signal: AbortSignal.timeout(STACKS_TIMEOUT_MILLISECONDS),
    });
    if (!response.ok) throw new Error(`status ${response.status}`);
    Object.assign(stacksRequest, { reply: await response.json(), time: new Date(), error: null });
  } catch (error) {
    const cause = "It has exited, or is frozen, or C code holds its GIL.";
    Object.assign(stacksRequest, { reply: null, error: `The driver sent no stacks (${error.message}). ${cause}` });
  }
  stacksRequest.isPending = false;
  renderPage();
}

function createFrameLines(frame) {
  if (frame.origin === "omitted") return createElement("span", { className: "muted" }, `  ${frame.function}\n`);
  const source = frame.source && `    ${frame.source}\n`;
  const text = `  File "${frame.path}", line ${frame.line_number}, in ${frame.function}\n${source}`;
  return frame.origin === "user" ? createElement("strong", {}, text) : createElement("span", { className: "muted" }, text);
}

function createStacksDetails(key, title, stacks) {
  const threadElements = stacks.threads.map((thread) => {
    const others = thread.thread_count > 1 ? ` and ${thread.thread_count - 1} more` : "";
    const heading = `Thread ${thread.name}${others} (most recent call last):\n`;
    return createElement("pre", {}, heading, thread.frames.map(createFrameLines));
  });
  return createElement(
    "details",
    { key, open: true, className: "stacks" },
    createElement("summary", {}, title),
    stacks.error && createElement("p", {}, `No stack. ${stacks.error}`),
    stacks.is_gil_held && createElement("p", {}, "A thread is in C code that holds the GIL."),
    threadElements,
  );
}

function createStacksElements({ driver, tasks, running_task_count: runningTaskCount }) {
  const taskElements = tasks.map(({ task, elapsed_seconds: elapsedSeconds, stacks }) => {
    const title =
      `Stage ${task.stage_id} (${task.call_site}), partition ${task.partition}, attempt ${task.attempt}, ` +
      `executor ${task.executor_id} on ${task.host}, after ${formatDuration(elapsedSeconds)}`;
    return createStacksDetails(`task ${task.task_id}`, title, stacks);
  });
  const omittedCount = runningTaskCount - tasks.length;
  return [
    taskElements,
    omittedCount > 0 &&
      createElement("p", { key: "omitted", className: "muted" }, `Not shown: ${formatCount(omittedCount, "task")} that started later.`),
    createStacksDetails("driver", "Driver", driver),
  ];
}

function describeStacksRequest() {
  if (stacksRequest.isPending) return "Waiting for the stacks…";
  return stacksRequest.error ?? (stacksRequest.reply && `Captured at ${stacksRequest.time.toLocaleTimeString()}.`);
}

function createRunningTasksTable(app) {
  const { timeline } = app;
  // The running tasks are the last of the timeline.
  const tasks = [];
  for (let task = timeline.outcome.length - 1; task >= 0 && getTaskOutcome(timeline, task) === "running"; task--) {
    tasks.push(task);
  }
  tasks.sort((a, b) => timeline.duration_us[b] - timeline.duration_us[a] || a - b);
  const getStage = (task) => app.stages[timeline.stage[task]];
  const getExecutorId = (task) => timeline.executor_ids[timeline.executor[task]];
  const hosts = new Map(app.executors.map((executor) => [executor.id, executor.host]));
  const columns = [
    { title: "Stage", getValue: (task) => formatStageId(getStage(task)) },
    buildNumericColumn("Elapsed", (task) => timeline.duration_us[task] / 1e6, formatDuration),
    buildNumericColumn("Partition", (task) => timeline.partition[task], String),
    { title: "Call site", getValue: (task) => getStage(task).name, isText: true },
    buildNumericColumn("Attempt", (task) => timeline.attempt[task] + 1),
    { title: "Executor", getValue: getExecutorId },
    { title: "Node", getValue: (task) => hosts.get(getExecutorId(task)) ?? "" },
  ].map((column) => ({ ...column, isRequired: true }));
  return createTable("running", tasks, columns, {
    label: "Running tasks",
    getKey: (task) => `${getStageKey(getStage(task))} ${timeline.partition[task]} ${timeline.attempt[task]}`,
    onSelect: (task) => zoomToStage(getStage(task)),
  });
}

function renderRunningTasks(app) {
  // A report has embedded data, and no driver to ask.
  const isLive = app.state === "running" && getElement("app-data").textContent === "null";
  const table = createRunningTasksTable(app);
  let note = null;
  if (isLive && !table.length) note = "No task is running.";
  if (app.state !== "running" && table.length) note = "These tasks were running at the end of the record.";
  const button = createElement("button", { key: "request", onclick: requestStacks }, "Show stacks");
  const requestStatus = createElement("span", { role: "status", className: "muted" }, describeStacksRequest());
  setSectionContent(
    "running-tasks",
    (isLive || stacksRequest.reply) &&
      createElement("p", { key: "controls", className: "stacks-controls" }, isLive && button, requestStatus),
    note && createElement("p", { key: "note", className: "muted" }, note),
    table,
    stacksRequest.reply && createStacksElements(stacksRequest.reply),
  );
}

registerSection(renderRunningTasks);
