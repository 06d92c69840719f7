// Renders the header: the application's state, its exception, and its totals.

// Return a sentence about a state that is not self-explanatory, or null.
function describeState(app) {
  const dataTime = formatDuration(app.seconds);
  if (app.isStale) return `The driver is not responding. This is its last response, from ${dataTime}.`;
  if (app.disconnectTime !== undefined) {
    return (
      "The driver was killed, or it is still running and the connection to it, such as a port-forward, closed. " +
      `This is its last response, from ${dataTime}.`
    );
  }
  return app.state === "stopped" ? "The context has stopped. The program's outcome is not known." : null;
}

function renderTitle(app) {
  const failedJobCount = app.jobs_by_outcome.failed ?? 0;
  const startDate = new Date(app.unix_time * 1000).toLocaleString(undefined, {
    dateStyle: "medium",
    timeStyle: "medium",
  });
  // The live page cannot distinguish a killed driver from a closed port-forward.
  const stateLabel = app.disconnectTime === undefined ? app.state : "connection lost";
  document.title = `${app.name} · ${stateLabel} · Sparkish`;
  const badge = createElement("span", { className: `badge ${app.state}`, role: "status" }, stateLabel);
  const facts = [
    app.exit_code && `Exit code ${app.exit_code}`,
    failedJobCount && `${formatCount(failedJobCount, "job")} failed`,
    startDate,
    app.master,
    app.app_id,
  ];
  updateChildren(
    getElement("app-title"),
    createElement("h1", {}, app.name, " ", badge),
    createElement("p", { className: "muted" }, facts.filter(Boolean).join(" · ")),
  );
}

function renderTotals(app) {
  // A running application counts its active executors, and any other counts all that registered.
  const executors = app.executors.filter(
    (executor) => executor.cores && (app.state !== "running" || executor.end === null),
  );
  const zoneCount = new Set(executors.map((executor) => executor.zone)).size;
  const runningJobCount = app.jobs.filter((job) => job.end === null).length;
  // Without a recorded end, only the time of the last sign of activity is known.
  const durationPrefix = app.state === "lost" || app.state === "incomplete" ? "at least " : "";
  const items = createDefinitionItems([
    ["Duration", durationPrefix + formatDuration(app.disconnectTime ?? app.seconds)],
    ["Jobs", formatNumber(computeSum(Object.values(app.jobs_by_outcome)) + runningJobCount)],
    ["Tasks succeeded", formatNumber(app.work.succeeded)],
    ["Executors", formatNumber(executors.length) + (zoneCount > 1 ? ` in ${zoneCount} zones` : "")],
    ["Input", formatBytes(app.work.input_bytes)],
    ["Shuffled", formatBytes(app.work.shuffle_written)],
    ["Across zones", formatBytes(app.work.read_across_zones)],
    ["Output", formatBytes(app.work.output_bytes)],
  ]);
  updateChildren(getElement("totals"), items);
}

function renderHeader(app) {
  renderTitle(app);
  renderTotals(app);
  const description = describeState(app);
  const outcome = getElement("outcome");
  outcome.className = app.isStale ? "warning" : app.state;
  updateChildren(
    outcome,
    description && createElement("p", {}, description),
    app.error && createErrorDetails({ title: app.error, details: app.traceback }),
  );
}

registerSection(renderHeader);
