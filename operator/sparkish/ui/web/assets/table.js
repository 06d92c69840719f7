// Creates a sortable table, whose sort order and expansion are in the URL.
//
// A column is { title, getValue, renderCell?, isNumeric?, isRequired?, isText? }. `getValue(row)` is the sort
// key, and also the cell's content unless there is a `renderCell`. A column without any truthy value is omitted,
// unless it `isRequired`. One that `isText` wraps its lines. One without a title is decoration, and is not sortable.

const COLLAPSED_ROW_COUNT = 12;

function sortRows(rows, column, direction) {
  if (!column) return rows;
  const compareValues = (a, b) => (typeof a === "string" ? compareNaturally(a, b) : a - b);
  return rows.toSorted((a, b) => direction * compareValues(column.getValue(a), column.getValue(b)));
}

function createCell(tagName, column, content, properties = {}) {
  const className = column.isNumeric ? "number" : "";
  const ariaHidden = column.title ? null : "true";
  return createElement(tagName, { key: column.title, className, ariaHidden, ...properties }, content);
}

// `sortDirection` is 1 or -1 if the table is sorted by `column`, and otherwise 0.
function createHeaderCell(tableId, column, sortDirection) {
  if (!column.title) return createCell("th", column, null);
  const isNextDescending = sortDirection ? sortDirection > 0 : column.isNumeric;
  const onclick = () => updateView({ [`${tableId}.sort`]: (isNextDescending ? "-" : "") + column.title });
  const ariaSort = sortDirection ? (sortDirection > 0 ? "ascending" : "descending") : null;
  const button = createElement("button", { onclick }, column.title);
  return createCell("th", column, button, { scope: "col", ariaSort });
}

function createTableRow(row, key, columns, { onSelect, selectedRow }) {
  const isSelected = row === selectedRow;
  const cells = columns.map((column, columnIndex) => {
    let content = (column.renderCell ?? column.getValue)(row);
    if (column.isText) content = createElement("div", { className: "text" }, content);
    if (onSelect && columnIndex === 0) {
      // The button is for keyboards and screen readers. Its click bubbles to the row.
      const ariaLabel = `Select ${column.title.toLowerCase()} ${content.textContent ?? content}`;
      content = createElement("button", { ariaLabel, ariaCurrent: isSelected ? "true" : null }, content);
    }
    return createCell("td", column, content);
  });
  const onclick = (event) => {
    // A drag that selects text also ends with a click.
    const isTextSelected = event.detail > 0 && event.currentTarget.contains(getSelectedTextNode());
    if (!isTextSelected) onSelect(row);
  };
  const className = `${onSelect ? "selectable" : ""} ${isSelected ? "selected" : ""}`;
  return createElement("tr", { key, className, onclick: onSelect && onclick }, cells);
}

const isExpanded = (listId) => getViewParameter(`${listId}.rows`) === "all";

function createExpandButton(listId, rowCount) {
  const onclick = () => updateView({ [`${listId}.rows`]: isExpanded(listId) ? null : "all" });
  return createElement(
    "button",
    { className: "expand", ariaExpanded: `${isExpanded(listId)}`, onclick },
    isExpanded(listId) ? "Show fewer" : `Show all ${formatNumber(rowCount)}`,
  );
}

// Return the elements of a table, or none if there are no `rows`. `id` is unique in the page.
// `options` is { label?, getKey?, onSelect?, selectedRow? }. `getKey(row)` identifies a row across refreshes,
// and defaults to the value of the first column.
function createTable(id, rows, allColumns, options = {}) {
  if (!rows.length) return [];
  const { label = id, getKey = allColumns[0].getValue, selectedRow } = options;
  const columns = allColumns.filter((column) => column.isRequired || rows.some(column.getValue));
  const [, sortSign, sortTitle] = getViewParameter(`${id}.sort`)?.match(/^(-?)(.+)/) ?? [];
  const sortColumn = columns.find((column) => column.title === sortTitle);
  const sortDirection = sortSign ? -1 : 1;
  // A row in use remains when new rows push it out of a collapsed table.
  const activeKeys = getActiveNodes().map((node) => node.parentElement?.closest("tr")?.key);
  const rowElements = sortRows(rows, sortColumn, sortDirection)
    .map((row) => ({ row, key: `${id} ${getKey(row)}` }))
    .filter(
      ({ row, key }, index) =>
        isExpanded(id) || index < COLLAPSED_ROW_COUNT || row === selectedRow || activeKeys.includes(key),
    )
    .map(({ row, key }) => createTableRow(row, key, columns, options));
  const headerCells = columns.map((column) => createHeaderCell(id, column, column === sortColumn ? sortDirection : 0));
  const table = createElement(
    "table",
    { ariaLabel: label },
    createElement("thead", {}, createElement("tr", {}, headerCells)),
    createElement("tbody", {}, rowElements),
  );
  const scrollContainer = createElement("div", { key: `table ${id}`, className: "table" }, table);
  return rows.length > COLLAPSED_ROW_COUNT ? [scrollContainer, createExpandButton(id, rows.length)] : [scrollContainer];
}

// Make a table the only content of the element `id`.
function renderTable(id, rows, columns, options) {
  setSectionContent(id, createTable(id, rows, columns, options));
}

function buildNumericColumn(title, getValue, formatValue = formatNumber) {
  return { title, getValue, renderCell: (row) => formatValue(getValue(row)), isNumeric: true };
}

// Return an untitled column of bars, whose full width is `maxValue`.
function buildBarColumn(getValue, maxValue) {
  return { title: "", getValue, renderCell: (row) => createBar([[getValue(row), "accent"]], maxValue) };
}
