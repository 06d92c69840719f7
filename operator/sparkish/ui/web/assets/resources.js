// Renders the resources that the driver and the executors requested and used, and the suggested spec fields.
// The keys of `app.usage` are those of a SparkishApp's `status.usage`. An absent figure is unknown.

const formatCoreSeconds = (seconds) =>
  seconds.toLocaleString("en-US", { minimumFractionDigits: 1, maximumFractionDigits: 1 });
const formatPeakBytes = (byteCount) => (byteCount ? formatBytes(byteCount) : "0 B");

// Return a column for a figure of a role, which is marked in a row whose measurements are incomplete.
function buildRoleColumn(title, getFigure, formatFigure, isMeasured = false) {
  const renderCell = (role) => {
    const figure = getFigure(role);
    if (figure === undefined) return EMPTY_VALUE;
    return `${isMeasured && role.isLowerBound ? "≥ " : ""}${formatFigure(figure)}`;
  };
  return { title, getValue: (role) => getFigure(role) ?? 0, renderCell, isNumeric: true };
}

function createRoleTable({ driver, executor, allocation }, state) {
  // A driver that ends abruptly records no final measurements.
  const isLowerBound = ["lost", "incomplete"].includes(state);
  const roles = [
    { name: "Driver", isLowerBound, ...driver, request: allocation?.driver },
    { name: "Executors", isLowerBound, ...executor, request: allocation?.executor },
  ].filter((role) => role.usedCoreSeconds !== undefined);
  const getUtilization = (role) => role.requestedCoreSeconds && role.usedCoreSeconds / role.requestedCoreSeconds;
  const columns = [
    { title: "Role", getValue: (role) => role.name },
    buildRoleColumn("Core-seconds requested", (role) => role.requestedCoreSeconds, formatCoreSeconds),
    buildRoleColumn("Core-seconds used", (role) => role.usedCoreSeconds, formatCoreSeconds, true),
    buildRoleColumn("CPU utilization", getUtilization, (fraction) => formatPercent(fraction, 1)),
    buildRoleColumn("Peak memory", (role) => role.peakMemoryBytes, formatPeakBytes, true),
    buildRoleColumn("Memory limit", (role) => role.request?.memoryBytes, formatPeakBytes),
    buildRoleColumn("Out of memory at", (role) => role.outOfMemoryLimitBytes, formatPeakBytes),
    buildRoleColumn("Peak scratch", (role) => role.peakScratchBytes, formatPeakBytes, true),
    buildRoleColumn("Disk limit", (role) => role.request?.diskLimitBytes, formatPeakBytes),
  ];
  return createTable("resources", roles, columns, { label: "Resources by role" });
}

function createExecutorUsageDetails(processes) {
  const executors = processes.filter((process) => process.id !== "driver");
  if (executors.length < 2) return null;
  const columns = [
    { title: "Executor", getValue: (executor) => executor.id },
    buildNumericColumn("Uptime", (executor) => executor.uptime_seconds, formatDuration),
    buildNumericColumn("Core-seconds used", (executor) => executor.cpu_seconds, formatCoreSeconds),
    buildNumericColumn("Peak memory", (executor) => executor.peak_memory_bytes, formatBytes),
    buildNumericColumn("Out of memory at", (executor) => executor.out_of_memory_limit_bytes, formatBytes),
    buildNumericColumn("Peak scratch", (executor) => executor.peak_scratch_bytes, formatBytes),
  ];
  const table = createTable("usage", executors, columns, { label: "Resources by executor" });
  return createElement("details", { key: "executors" }, createElement("summary", {}, "By executor"), table);
}

function renderResources({ usage, process_usage: processes, sizing, state }) {
  const roleTable = createRoleTable(usage, state);
  setSectionContent(
    "resources",
    roleTable,
    createExecutorUsageDetails(processes),
    sizing.spec_yaml && createElement("h3", {}, "Suggested for the next run"),
    roleTable.length > 0 && sizing.reasons.map((reason) => createElement("p", { className: "muted" }, reason)),
    sizing.spec_yaml && createElement("pre", { tabIndex: 0 }, sizing.spec_yaml),
  );
}

registerSection(renderResources);
