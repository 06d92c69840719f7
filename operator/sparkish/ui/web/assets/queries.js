// Renders the table of DataFrame queries, and the selected query: its SQL, adaptive changes and stages.
//
// `app.queries` is the JSON of `QuerySnapshot` in status/queries.py. The URL's parameter is `query`.

const MAX_QUERY_SUMMARY_LENGTH = 50;

// A query or a stage that has not ended runs only as long as its application does.
const getQueryStatus = (app, outcome) => (outcome === "running" ? getUnfinishedLabel(app) : outcome);

const getQueryStageSeconds = (app, stage) =>
  stage.seconds + (stage.running_since === null ? 0 : Math.max(0, app.seconds - stage.running_since));

const sumQueryStages = (query, field) => computeSum(query.stages.map((stage) => stage[field]));

// Return the selected query, else the latest that is running, else the latest that failed, else the slowest.
function getSelectedQuery(app) {
  const { records } = app.queries;
  return (
    records.find(({ id }) => `${id}` === getViewParameter("query")) ??
    records.findLast(({ end }) => end === null) ??
    records.findLast(({ outcome }) => outcome === "failed") ??
    records.toSorted((a, b) => getDuration(app, b) - getDuration(app, a))[0]
  );
}

function selectQuery(query) {
  updateView({ query: query.id });
  getElement("query-details").scrollIntoView({ block: "nearest" });
}

function createQueryStatus(app, outcome) {
  const status = getQueryStatus(app, outcome);
  return createElement("span", { className: status }, status);
}

function createQueryTable(app, selectedQuery) {
  const queries = app.queries.records;
  const getSummary = (query) => {
    const text = (query.description ?? query.sql_text ?? "").replace(/\s+/g, " ").trim();
    return text.length > MAX_QUERY_SUMMARY_LENGTH ? `${text.slice(0, MAX_QUERY_SUMMARY_LENGTH)}…` : text;
  };
  const columns = [
    { title: "Query", getValue: (query) => query.id, isRequired: true },
    { title: "Action", getValue: (query) => query.name, isText: true },
    {
      title: "Status",
      getValue: (query) => getQueryStatus(app, query.outcome),
      renderCell: (query) => createQueryStatus(app, query.outcome),
    },
    ...buildDurationColumns(app, queries),
    { title: "Description or SQL", getValue: getSummary, isText: true },
    buildNumericColumn("Jobs", (query) => query.job_count, formatNonzeroNumber),
    buildNumericColumn("Input rows", (query) => sumQueryStages(query, "input_rows"), formatNonzeroNumber),
    buildNumericColumn("Output rows", (query) => sumQueryStages(query, "output_rows"), formatNonzeroNumber),
    buildNumericColumn("Changes", (query) => query.changes.length, formatNonzeroNumber),
  ];
  const options = { label: "Queries", onSelect: selectQuery, selectedRow: selectedQuery };
  return createTable("queries", queries.toReversed(), columns, options);
}

function formatQueryStageName(stage) {
  if (stage.stage_id !== null) return `Stage ${stage.stage_id}`;
  return stage.task_count ? "No job of its own" : "In the driver";
}

function formatQueryVolume(rowCount, byteCount, isEstimated) {
  if (!rowCount && !byteCount) return EMPTY_VALUE;
  const size = byteCount ? `, ${formatBytes(byteCount)}${isEstimated ? " (estimated)" : ""}` : "";
  return formatCount(rowCount, "row") + size;
}

function listQueryStageFigures(app, stage) {
  const hasJob = stage.outcome !== null;
  const isEstimated = (field) => stage.estimated_metrics.includes(field);
  const failures = stage.failed_task_count ? `, ${formatCount(stage.failed_task_count, "failed attempt")}` : "";
  const result = stage.row_count === null ? EMPTY_VALUE : formatQueryVolume(stage.row_count, stage.byte_count);
  return [
    hasJob && ["Duration", formatDuration(getQueryStageSeconds(app, stage))],
    hasJob && ["Tasks", `${formatNumber(stage.succeeded_task_count)} of ${formatNumber(stage.task_count)}${failures}`],
    stage.task_seconds > 0 && ["Task time", formatDuration(stage.task_seconds)],
    ["Input", formatQueryVolume(stage.input_rows, stage.input_bytes, isEstimated("input_bytes"))],
    ["Produced", stage.row_count === 0 ? "0 rows" : result],
    stage.estimated_row_count !== null && ["Estimated", formatCount(stage.estimated_row_count, "row")],
    ["Shuffle files", formatBytes(stage.shuffle_bytes_written)],
    ["Output", formatQueryVolume(stage.output_rows, stage.output_bytes, isEstimated("output_bytes"))],
    ["Spilled", formatBytes(stage.bytes_spilled)],
  ];
}

// `lines` are [text, note]. A long line wraps below its own operator, which keeps the tree readable.
function createPlanTree(lines) {
  const lineElements = lines.map(([text, note]) => {
    const [prefix] = text.match(/^[ :+-]*/);
    const operator = createElement("span", {}, text.slice(prefix.length), note && createElement("b", {}, note));
    return createElement("div", {}, createElement("span", { ariaHidden: "true" }, prefix), operator);
  });
  return createElement("div", { className: "plan", tabIndex: 0, role: "group", ariaLabel: "Plan" }, lineElements);
}

function createQueryStage(app, query, stage, index) {
  const attempt = findLatestAttempt(app, stage.stage_id);
  const name = formatQueryStageName(stage);
  const lines = stage.plan.map(([text, inputIndex]) => {
    const input = inputIndex !== null && query.stages[inputIndex];
    return [text, input && ` ← ${formatQueryStageName(input).toLowerCase()}`];
  });
  const heading = createElement(
    "h4",
    {},
    attempt ? createElement("button", { onclick: () => zoomToStage(attempt) }, name) : name,
    stage.outcome && stage.outcome !== "succeeded" && [" ", createQueryStatus(app, stage.outcome)],
    createElement("span", { className: "muted" }, ` → ${stage.destination}`),
  );
  const maxSeconds = computeMax(query.stages.map((other) => getQueryStageSeconds(app, other)));
  return createElement(
    "li",
    { key: index, className: "query-stage" },
    heading,
    stage.outcome && query.stages.length > 1 && createBar([[getQueryStageSeconds(app, stage), "accent"]], maxSeconds),
    createElement("dl", {}, createDefinitionItems(listQueryStageFigures(app, stage))),
    createPlanTree(lines),
  );
}

function createQueryJobLinks(app, query) {
  const links = query.job_ids.map((jobId) => {
    const job = app.jobs.find(({ id }) => id === jobId);
    const link = job && createElement("button", { ariaLabel: `Show job ${jobId}`, onclick: () => zoomToJob(job) }, jobId);
    return [" ", link ?? `${jobId}`];
  });
  const omittedCount = query.job_count - query.job_ids.length;
  return createElement(
    "p",
    { key: "jobs", className: "query-jobs" },
    `Started at ${formatDuration(query.start)}. `,
    links.length ? "Jobs:" : "No jobs.",
    omittedCount > 0 && ` ${formatNumber(omittedCount)} earlier ones, and`,
    links,
  );
}

function createQueryChanges(query) {
  const items = query.changes.map(([subject, description]) =>
    createElement("li", {}, description, createElement("code", { className: "muted" }, subject)),
  );
  const planLines = query.estimated_plan.map((text) => [text]);
  return [
    createElement("h4", { key: "changes" }, "Changed by adaptive planning"),
    createElement("ul", { className: "query-changes" }, items),
    query.omitted_change_count > 0 && createElement("p", {}, `${formatCount(query.omitted_change_count, "more change")}.`),
    planLines.length > 0 &&
      createElement("details", { key: "estimated" }, createElement("summary", {}, "Plan on estimates"), createPlanTree(planLines)),
  ];
}

function createQueryDetails(app, query) {
  const createNote = (text) => createElement("p", { key: text, className: "muted" }, text);
  const stages = query.stages.map((stage, index) => createQueryStage(app, query, stage, index));
  return createElement(
    "div",
    { key: query.id, id: "query-details" },
    createElement(
      "h3",
      {},
      `Query ${query.id}: ${query.name} · `,
      createQueryStatus(app, query.outcome),
      createElement("span", { className: "query-duration" }, ` · ${formatDuration(getDuration(app, query))}`),
    ),
    createQueryJobLinks(app, query),
    query.error && createElement("pre", { key: "error", className: "error" }, query.error),
    query.sql_text && createElement("pre", { key: "sql", className: "query-sql" }, query.sql_text.trim()),
    query.changes.length > 0 && createQueryChanges(query),
    stages.length > 0 && createElement("h4", { key: "stages" }, "Plan as executed"),
    sumQueryStages(query, "input_bytes") > 0 &&
      createNote("A Parquet scan counts only the rows that pass the filters and join keys that it applies itself."),
    createElement("ol", { className: "query-stages" }, stages),
    query.omitted_stage_count > 0 && createNote(`${formatCount(query.omitted_stage_count, "later stage")} not shown.`),
    query.stages.at(-1)?.destination.startsWith("Exchange") &&
      query.stages.at(-1).row_count === null &&
      createNote("The later stages are planned only after this one has succeeded."),
  );
}

function renderQueries(app) {
  const query = getSelectedQuery(app);
  const evictedCount = app.queries.evicted_count;
  setSectionContent(
    "queries",
    query && createQueryTable(app, query),
    evictedCount > 0 &&
      createElement("p", { className: "muted" }, `Earlier queries that are not retained: ${formatNumber(evictedCount)}.`),
    query && createQueryDetails(app, query),
  );
}

registerSection(renderQueries);
