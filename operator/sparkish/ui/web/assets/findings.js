// Renders the findings and the failures.

const COLLAPSED_FAILURE_COUNT = 8;

function renderFindings(app) {
  const findingElements = app.findings.map((finding) => {
    const stage = findLatestAttempt(app, finding.stage_id);
    const link =
      stage && createElement("button", { onclick: () => zoomToStage(stage) }, `Show stage ${stage.id}`);
    // The numbers in a title change while the application runs.
    const key = `${finding.stage_id} ${finding.title.replace(/[\d.,]+/g, "")}`;
    return createElement(
      "div",
      { key, className: `finding ${finding.level}`, role: "group", ariaLabel: finding.level },
      createElement("h3", {}, finding.title),
      createElement("p", {}, finding.detail, " ", link),
    );
  });
  setSectionContent("findings", findingElements);
}

// Create a <details> whose summary is the start of `title`. Its body has `details`, and all of `title`.
function createErrorDetails({ key, title, location, details, isFatal, isOpen = false }) {
  const summaryText = formatFirstLine(title, 300);
  const isTitleInDetails = summaryText === title || details?.includes(title);
  const text = isTitleInDetails ? details || title : [title, details].filter(Boolean).join("\n\n");
  return createElement(
    "details",
    { key, open: isOpen },
    createElement(
      "summary",
      {},
      createElement("b", { className: isFatal ? "error" : "" }, summaryText),
      location && createElement("span", { className: "muted" }, location),
    ),
    // With `tabIndex`, a keyboard can scroll it.
    createElement("pre", { tabIndex: 0 }, text),
  );
}

// Return the arguments of `createErrorDetails` for each failure, with those that failed a job first.
function collectFailureEntries(app) {
  const failedJobs = app.jobs.filter((job) => job.outcome === "failed");
  const taskEntries = app.failures.map((failure) => {
    const variation = failure.has_other_messages ? " with differing messages" : "";
    const attempts = failure.count > 1 ? `${formatNumber(failure.count)} attempts${variation}, the latest in ` : "";
    const task = `partition ${failure.partition} on ${formatExecutor(app, failure.executor_id)}`;
    return {
      key: `failure ${failure.id}`,
      title: failure.error,
      location: `Stage ${failure.stage_id}: ${attempts}${task}, at ${formatDuration(failure.time)}`,
      details: failure.traceback,
      isFatal: failedJobs.some((job) => job.stage_ids.includes(failure.stage_id)),
    };
  });
  // A job can also fail without a task failure, for example when its result is too large.
  const jobEntries = failedJobs
    .filter((job) => !app.failures.some((failure) => job.stage_ids.includes(failure.stage_id)))
    .slice(-20)
    .map((job) => ({
      key: `job ${job.id}`,
      title: job.error ?? "",
      location: `Job ${job.id}: ${job.name}`,
      isFatal: true,
    }));
  return [...taskEntries, ...jobEntries].sort((a, b) => b.isFatal - a.isFatal);
}

function renderFailures(app) {
  const entries = collectFailureEntries(app);
  // An open entry remains when new entries push it out of a collapsed list.
  const openKeys = [...getElement("failures").querySelectorAll("details[open]")].map((element) => element.key);
  const entryElements = entries
    .filter(({ key }, index) => isExpanded("failures") || index < COLLAPSED_FAILURE_COUNT || openKeys.includes(key))
    .map((entry, index) =>
      createErrorDetails({ ...entry, isOpen: entry.isFatal && index === 0 && !openKeys.length }),
    );
  const expandButton = entries.length > COLLAPSED_FAILURE_COUNT && createExpandButton("failures", entries.length);
  setSectionContent("failures", entryElements, expandButton);
}

[renderFindings, renderFailures].forEach(registerSection);
