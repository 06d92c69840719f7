// The user's selection, which is stored only in the URL's fragment, and the sections that render it.
//
// The parameters are `job`, `stage` (from `getStageKey`), `zoom` ("START,END" in seconds), and for each table
// `ID.sort` and `ID.rows`. A URL can be edited, so readers must ignore a value that matches nothing.

const sectionRenderers = [];

// Call `render(app)` after each refresh, each change of the URL and each resize.
function registerSection(render) {
  sectionRenderers.push(render);
}

// Render all sections. `app` is declared in main.js.
function renderPage() {
  if (app) for (const render of sectionRenderers) render(app);
}

// Return the parameter `name` as a string, or null.
const getViewParameter = (name) => new URLSearchParams(location.hash.slice(1)).get(name);

// Set the parameters in `changes`, remove those that are null, and render. This adds a history entry, unless
// `shouldReplace` is true.
function updateView(changes, shouldReplace = false) {
  const parameters = new URLSearchParams(location.hash.slice(1));
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) parameters.delete(name);
    else parameters.set(name, value);
  }
  const fragment = `${parameters}`.replaceAll("%2C", ",");
  if (fragment !== location.hash.slice(1)) {
    history[shouldReplace ? "replaceState" : "pushState"](null, "", `#${fragment}`);
  }
  renderPage();
}

// Return the changes for `updateView` that select `stage`.
const buildStageSelection = (stage) => ({ stage: getStageKey(stage), job: null });

const buildZoomChange = (startTime, endTime) => ({
  zoom: [startTime, endTime].map((time) => Number(time.toFixed(6))).join(","),
});

// Return [startTime, endTime], or null if the timeline is not zoomed.
function getZoomRange() {
  const [startTime, endTime] = (getViewParameter("zoom") ?? "").split(",").map(Number);
  return startTime >= 0 && startTime < endTime && endTime < 1e9 ? [startTime, endTime] : null;
}

// Return the stage to show until the user selects one: a running stage, else the stage of the first error or
// warning, else that of the first note, else the last stage.
function findDefaultStage(app) {
  const runningStage = app.stages.findLast((stage) => stage.end === null);
  const findingStage = app.findings
    .toSorted((a, b) => (a.level === "note") - (b.level === "note"))
    .map((finding) => findLatestAttempt(app, finding.stage_id))
    .find(Boolean);
  return runningStage || findingStage || app.stages.at(-1);
}

// Return { job, stage, isDefault }. A selected job shows its slowest stage. Either is undefined if there is none.
function resolveSelection(app) {
  const job = app.jobs.find(({ id }) => `${id}` === getViewParameter("job"));
  if (job) {
    const [stage] = app.stages
      .filter(({ job_id: jobId }) => jobId === job.id)
      .sort((a, b) => getDuration(app, b) - getDuration(app, a));
    return { job, stage, isDefault: false };
  }
  const stageKey = getViewParameter("stage");
  const selectedStage = app.stages.find((stage) => getStageKey(stage) === stageKey);
  const stage = selectedStage ?? findDefaultStage(app);
  // A job can be evicted before its stage.
  const placeholderJob = stage && { id: stage.job_id, name: stage.name, stage_ids: [] };
  return { job: app.jobs.find(({ id }) => id === stage?.job_id) ?? placeholderJob, stage, isDefault: !selectedStage };
}

// Zoom the timeline to `record`, a job or a stage attempt, apply `changes`, and move the focus to the result.
function zoomToRecord(record, changes) {
  const margin = getDuration(app, record) / 30;
  const zoomChange = buildZoomChange(Math.max(0, record.start - margin), getEndTime(app, record) + margin);
  // A range would exclude the future tasks of a running record.
  const isRunning = record.end === null && app.state === "running";
  updateView({ ...changes, ...(isRunning ? { zoom: null } : zoomChange) });
  const section = document.querySelector("section:has(#timeline):not([hidden]), section:has(#graph)");
  section.scrollIntoView();
  section.focus({ preventScroll: true });
}

const zoomToStage = (stage) => zoomToRecord(stage, buildStageSelection(stage));
const zoomToJob = (job) => zoomToRecord(job, { job: job.id, stage: null });
