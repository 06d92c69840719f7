// Renders the DAG of one job's stages, from left to right. Each edge is a shuffle.

const NODE_SIZE = { width: 204, height: 80, gapX: 36, gapY: 12 };

// Return the positioned nodes of `job`. A stage whose output the job reuses appears without its ancestors.
function computeGraphLayout(app, job) {
  const indexById = (stages) => new Map(stages.map((stage) => [stage.id, stage]));
  const latestAttempts = indexById(app.stages);
  const jobAttempts = indexById(app.stages.filter((stage) => stage.job_id === job.id));
  const parentIds = [...jobAttempts.values()].flatMap((stage) => stage.parent_ids);
  const pendingIds = job.stage_ids.filter((id) => job.outcome !== "succeeded" && !latestAttempts.has(id));
  // Ascending ID is a topological order, because a parent stage is created before its children.
  const stageIds = [...new Set([...jobAttempts.keys(), ...parentIds, ...pendingIds])].sort((a, b) => a - b);
  const nodes = new Map();
  const rowCountByColumn = [];
  for (const id of stageIds) {
    const parents = (jobAttempts.get(id)?.parent_ids ?? [])
      .map((parentId) => nodes.get(parentId))
      .filter(Boolean);
    const isPending = pendingIds.includes(id) && !parentIds.includes(id);
    const column = isPending
      ? rowCountByColumn.length
      : computeMax(parents.map((parent) => parent.column + 1));
    const row = rowCountByColumn[column] ?? 0;
    rowCountByColumn[column] = row + 1;
    nodes.set(id, {
      id,
      stage: jobAttempts.get(id) ?? latestAttempts.get(id),
      isSubmittedByJob: jobAttempts.has(id),
      isPending,
      parents,
      column,
      x: column * (NODE_SIZE.width + NODE_SIZE.gapX),
      y: row * (NODE_SIZE.height + NODE_SIZE.gapY),
    });
  }
  return [...nodes.values()];
}

// Return text such as "3 of 4 tasks, wrote 1.0 MiB".
function formatStageProgress({ work: totals, num_tasks: taskCount }) {
  const prefix = totals.succeeded < taskCount ? `${formatNumber(totals.succeeded)} of ` : "";
  const suffix = totals.shuffle_written ? `, wrote ${formatBytes(totals.shuffle_written)}` : "";
  return prefix + formatCount(taskCount, "task") + suffix;
}

function createStageProgressBar(app, stage) {
  const colorNames = { succeeded: "success", failed: "error", cancelled: "warning" };
  const colorName = stage.end === null ? "link" : colorNames[getStageOutcome(app, stage)];
  return createBar([[stage.work.succeeded, colorName]], stage.num_tasks);
}

function createStageNode(app, node, selectedStage) {
  const { stage, isSubmittedByJob } = node;
  const { width, height } = NODE_SIZE;
  const inactiveText = node.isPending ? "Not started" : "Output reused";
  const statusText = isSubmittedByJob ? formatStageProgress(stage) : inactiveText;
  return createElement(
    "button",
    {
      key: node.id,
      ariaCurrent: stage && stage === selectedStage ? "true" : null,
      className: `stage-node ${stage && stage === selectedStage ? "selected" : ""}`,
      style: `left: ${node.x}px; top: ${node.y}px; width: ${width}px; height: ${height}px`,
      title: stage?.name ?? "",
      disabled: !isSubmittedByJob,
      onclick: () => updateView(buildStageSelection(stage)),
    },
    createElement(
      "div",
      { className: `title ${isSubmittedByJob && stage.error ? getStageOutcome(app, stage) : ""}` },
      createElement("span", {}, `Stage ${isSubmittedByJob ? formatStageId(stage) : node.id}`),
      isSubmittedByJob && (stage.error ? getStageOutcome(app, stage) : formatDuration(getDuration(app, stage))),
    ),
    createElement("div", {}, stage?.name),
    createElement("div", { className: "muted" }, statusText),
    isSubmittedByJob && createStageProgressBar(app, stage),
  );
}

// Return the SVG path of the arrow from the node `parent` to the node `child`.
function buildEdgePath(parent, child) {
  const [x1, y1] = [parent.x + NODE_SIZE.width, parent.y + NODE_SIZE.height / 2];
  const [x2, y2] = [child.x - 1, child.y + NODE_SIZE.height / 2];
  const controlOffset = NODE_SIZE.gapX / 2;
  let curve = `C${x1 + controlOffset} ${y1}`;
  if (child.column - parent.column > 1) {
    // An edge that crosses other columns runs in the gap below the parent's row.
    const gapY = parent.y + NODE_SIZE.height + NODE_SIZE.gapY / 2;
    curve += ` ${x1 + controlOffset} ${gapY} ${x1 + 2 * controlOffset} ${gapY}`;
    curve += `H${x2 - 2 * controlOffset}C${x2 - controlOffset} ${gapY}`;
  }
  const arrowhead = "m-6 -4l6 4l-6 4";
  return `M${x1} ${y1}${curve} ${x2 - controlOffset} ${y2} ${x2} ${y2}${arrowhead}`;
}

function renderStageGraph(app) {
  const { job, stage: selectedStage } = resolveSelection(app);
  if (!job) return setSectionContent("graph");
  const nodes = computeGraphLayout(app, job);
  const width = computeMax(nodes.map((node) => node.x)) + NODE_SIZE.width;
  const height = computeMax(nodes.map((node) => node.y)) + NODE_SIZE.height + NODE_SIZE.gapY;
  const style = `width: ${width}px; height: ${height}px`;
  const edgePaths = nodes.flatMap((node) => node.parents.map((parent) => buildEdgePath(parent, node)));
  const [svg, path] = ["svg", "path"].map((tagName) =>
    document.createElementNS("http://www.w3.org/2000/svg", tagName),
  );
  svg.setAttribute("style", style);
  svg.ariaHidden = "true";
  path.setAttribute("d", edgePaths.join(""));
  svg.append(path);
  const nodeElements = nodes.map((node) => createStageNode(app, node, selectedStage));
  setSectionContent("graph", createElement("div", { className: "graph", style }, svg, nodeElements));
  updateChildren(getElement("graph-job"), `Job ${job.id}: ${formatFirstLine(job.description ?? job.name, 200)}`);
  // Scroll only when the selection changes, so that a live refresh preserves the user's scroll position.
  const container = getElement("graph");
  if (container.dataset.selectedStageId !== `${selectedStage?.id}`) {
    container.dataset.selectedStageId = selectedStage?.id;
    const selectedX = nodes.find((node) => node.stage === selectedStage)?.x ?? 0;
    container.scrollLeft = selectedX - container.clientWidth / 2 + NODE_SIZE.width / 2;
  }
}

registerSection(renderStageGraph);
