// Formats numbers for display. page.py concatenates all scripts into one, with this one first.
"use strict";

// The text of a value that is zero or unknown.
const EMPTY_VALUE = "–";

const formatNumber = new Intl.NumberFormat("en-US").format;
const formatNonzeroNumber = (number) => (number ? formatNumber(number) : EMPTY_VALUE);
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatPercent = (value, total) => (total ? `${Math.round((100 * value) / total)}%` : EMPTY_VALUE);

// Return the start of the first line of `text`, with an ellipsis if anything is omitted.
function formatFirstLine(text, maxLength) {
  const line = text.trim().split("\n")[0].slice(0, maxLength);
  return line === text.trim() ? line : `${line}…`;
}

function formatDuration(seconds) {
  if (seconds === 0) return "0 s";
  if (seconds < 0.001) return `${Math.round(seconds * 1e6)} µs`;
  if (seconds < 1) return `${(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  const roundedSeconds = Math.round(seconds);
  const minutes = Math.floor(roundedSeconds / 60);
  return minutes < 60
    ? `${minutes} min ${roundedSeconds % 60} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

function formatBytes(byteCount) {
  if (!byteCount) return EMPTY_VALUE;
  const unitIndex = Math.min(4, Math.floor(Math.log2(byteCount) / 10));
  const unit = ["B", "KiB", "MiB", "GiB", "TiB"][unitIndex];
  return `${(byteCount / 1024 ** unitIndex).toFixed(unitIndex ? 1 : 0)} ${unit}`;
}
