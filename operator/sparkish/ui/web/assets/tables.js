// Renders the tables of stages, jobs, executors, traffic between zones, and pools.

function buildDurationColumns(app, rows) {
  const getValue = (row) => getDuration(app, row);
  return [
    buildNumericColumn("Duration", getValue, formatDuration),
    buildBarColumn(getValue, computeMax(rows.map(getValue))),
  ];
}

// `getOutcome` applies to rows that have ended. The status is also the CSS class of its cell.
function buildStatusColumn(app, getOutcome) {
  const getValue = (row) => (row.end === null ? getUnfinishedLabel(app) : getOutcome(row));
  const renderCell = (row) => createElement("span", { className: getValue(row) }, getValue(row));
  return { title: "Status", getValue, renderCell };
}

function createLocalityBar(totals) {
  const titleLines = totals.by_locality.map(
    (taskCount, level) => taskCount && `${LOCALITY_LABELS[level]}: ${formatNumber(taskCount)}`,
  );
  const segments = totals.by_locality.map((taskCount, level) => [taskCount, CATEGORY_COLORS[level]]);
  return createBar(segments, countAttempts(totals), titleLines.filter(Boolean).join("\n"));
}

function renderStageTable(app) {
  const getSkewRatio = (stage) =>
    stage.skew && (stage.skew.sampled > 1 || stage.slowest_unfinished)
      ? findSlowestTask(stage).seconds / Math.max(stage.skew.median_seconds, 1e-6)
      : 0;
  const formatRatio = (ratio) => (ratio ? `${ratio < 10 ? ratio.toFixed(1) : formatNumber(Math.round(ratio))}×` : EMPTY_VALUE);
  const columns = [
    { title: "Stage", getValue: (stage) => stage.id, renderCell: formatStageId, isRequired: true },
    { title: "Call site", getValue: (stage) => stage.name, isText: true },
    buildStatusColumn(app, (stage) => getStageOutcome(app, stage)),
    ...buildDurationColumns(app, app.stages),
    buildNumericColumn("Tasks", (stage) => stage.num_tasks),
    buildNumericColumn(app.state === "running" ? "Running" : "Unfinished", (stage) => stage.running, formatNonzeroNumber),
    buildNumericColumn("Failed", (stage) => stage.work.failed, formatNonzeroNumber),
    buildNumericColumn("Slowest / median", getSkewRatio, formatRatio),
    buildNumericColumn("Input", (stage) => stage.work.input_bytes, formatBytes),
    buildNumericColumn("Output", (stage) => stage.work.output_bytes, formatBytes),
    buildNumericColumn("Read", (stage) => getBytesRead(stage.work), formatBytes),
    buildNumericColumn("Written", (stage) => stage.work.shuffle_written, formatBytes),
    buildNumericColumn("Spilled", (stage) => stage.work.spilled, formatBytes),
    {
      title: "Locality",
      getValue: (stage) => countAttempts(stage.work),
      renderCell: (stage) => createLocalityBar(stage.work),
    },
  ];
  const options = { getKey: getStageKey, onSelect: zoomToStage, selectedRow: resolveSelection(app).stage };
  renderTable("stages", app.stages.toReversed(), columns, options);
}

function renderJobTable(app) {
  const columns = [
    { title: "Job", getValue: (job) => job.id, isRequired: true },
    { title: "Action", getValue: (job) => job.name, isText: true },
    { title: "Description", getValue: (job) => job.description ?? "", isText: true },
    buildStatusColumn(app, (job) => job.outcome),
    ...buildDurationColumns(app, app.jobs),
    buildNumericColumn("Started at", (job) => job.start, formatDuration),
    buildNumericColumn("Stages", (job) => job.stage_ids.length),
    { title: "Pool", getValue: (job) => job.pool, isText: true },
    { title: "Group", getValue: (job) => job.group ?? "", isText: true },
  ];
  renderTable("jobs", app.jobs.toReversed(), columns, { onSelect: zoomToJob, selectedRow: resolveSelection(app).job });
}

// Return the executor's task totals, or null if it has run no task. An ID can even be `__proto__`.
function getExecutorTotals(app, executor) {
  return Object.hasOwn(app.work_by_executor, executor.id) ? app.work_by_executor[executor.id] : null;
}

function renderExecutorTable(app) {
  const buildTotalsColumn = (title, getTotal, formatValue) => {
    const getValue = (executor) => {
      const totals = getExecutorTotals(app, executor);
      return totals ? getTotal(totals) : 0;
    };
    return buildNumericColumn(title, getValue, formatValue);
  };
  const getUtilization = (executor) => {
    const taskSeconds = getExecutorTotals(app, executor)?.seconds ?? 0;
    return Math.min(1, taskSeconds / (executor.slots * getDuration(app, executor)) || 0);
  };
  const columns = [
    { title: "Executor", getValue: (executor) => executor.id },
    { title: "Node", getValue: (executor) => executor.host, isText: true },
    { title: "Zone", getValue: (executor) => executor.zone ?? "", isText: true },
    buildNumericColumn("Cores", (executor) => executor.cores),
    ...(app.executors.some(({ slots, cores }) => slots !== cores)
      ? [buildNumericColumn("Task slots", (executor) => executor.slots)]
      : []),
    buildNumericColumn("Added at", (executor) => executor.start, formatDuration),
    buildTotalsColumn("Tasks", countAttempts, formatNumber),
    buildTotalsColumn("Failed", (totals) => totals.failed, formatNonzeroNumber),
    buildNumericColumn("Utilization", getUtilization, (fraction) => formatPercent(fraction, 1)),
    buildTotalsColumn("Input", (totals) => totals.input_bytes, formatBytes),
    buildTotalsColumn("Read", getBytesRead, formatBytes),
    buildTotalsColumn("Written", (totals) => totals.shuffle_written, formatBytes),
    { title: "Removal reason", getValue: (executor) => executor.reason ?? "", isText: true },
  ];
  const executors = app.executors.toSorted((a, b) => compareNaturally(a.id, b.id));
  renderTable("executors", executors, columns);
}

const READ_DISTANCES = [
  { title: "Same node", field: "read_within_node", colorName: "locality-1" },
  { title: "Same zone", field: "read_within_zone", colorName: "locality-3" },
  { title: "Other zones", field: "read_across_zones", colorName: "locality-4" },
];

function renderTrafficTable(app) {
  const executorsWithTasks = app.executors.filter((executor) => getExecutorTotals(app, executor));
  const zones = [...Map.groupBy(executorsWithTasks, (executor) => executor.zone ?? "no zone")]
    .sort()
    .map(([name, executors]) => ({
      name,
      // Parallel to READ_DISTANCES.
      byteCounts: READ_DISTANCES.map(({ field }) =>
        computeSum(executors.map((executor) => getExecutorTotals(app, executor)[field])),
      ),
    }));
  const getTotalBytes = (zone) => computeSum(zone.byteCounts);
  const maxBytes = computeMax(zones.map(getTotalBytes));
  const createTrafficBar = (zone) =>
    createBar(
      READ_DISTANCES.map(({ colorName }, index) => [zone.byteCounts[index], colorName]),
      maxBytes,
    );
  const columns = [
    { title: "Read by tasks in", getValue: (zone) => zone.name, isText: true },
    ...READ_DISTANCES.map(({ title }, index) => ({
      ...buildNumericColumn(title, (zone) => zone.byteCounts[index], formatBytes),
      isRequired: true,
    })),
    { title: "", getValue: getTotalBytes, renderCell: createTrafficBar },
  ];
  const legendItems = READ_DISTANCES.map(({ title, colorName }) =>
    createLegendItem(`background: var(--${colorName})`, title),
  );
  const legend = createElement("div", { className: "legend" }, legendItems);
  setSectionContent("traffic", maxBytes > 0 && [createTable("traffic", zones, columns), legend]);
}

function renderPoolTable(app) {
  // The pool "" has the tasks that ended after their stage was evicted.
  const pools = Object.entries(app.work_by_pool)
    .filter(([name]) => name)
    .map(([name, totals]) => ({ name, totals }));
  const getTaskSeconds = (pool) => pool.totals.seconds;
  const countRunningJobs = (pool) =>
    app.jobs.filter((job) => job.pool === pool.name && job.end === null).length;
  renderTable("pools", pools, [
    { title: "Pool", getValue: (pool) => pool.name, isText: true },
    buildNumericColumn("Running jobs", countRunningJobs),
    buildNumericColumn("Tasks", (pool) => countAttempts(pool.totals)),
    buildNumericColumn("Task time", getTaskSeconds, formatDuration),
    buildNumericColumn("Share", getTaskSeconds, (seconds) => formatPercent(seconds, app.work.seconds)),
    buildBarColumn(getTaskSeconds, app.work.seconds),
  ]);
}

[renderStageTable, renderJobTable, renderExecutorTable, renderTrafficTable, renderPoolTable].forEach(registerSection);
