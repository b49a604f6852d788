// Creating nodes, and formatting values.
const getElement = (id) => document.getElementById(id);

// Children are appended as nodes or plain text, so a clip's name is never parsed as markup.
function populateNode(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(Infinity)) node.append(child);
  return node;
}
const createHtml = (tag, attributes, ...children) => populateNode(document.createElement(tag), attributes, children);
const createSvg = (tag, attributes, ...children) =>
  populateNode(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const createRow = (cell, values) => createHtml("tr", {}, values.map((value) => createHtml(cell, {}, value)));
const createTerms = (values) =>
  Object.entries(values).map(([name, value]) => createHtml("div", {}, createHtml("dt", {}, name), createHtml("dd", {}, value)));
// A right-to-left name would otherwise reorder the numbers beside it.
const isolateText = (text) => createHtml("bdi", {}, text);

const formatPercent = (value) => (value == null ? "–" : `${(100 * value).toFixed(1)}%`);
const formatNumber = (value) => (value == null ? "–" : String(Number(value.toPrecision(3))));
const formatCount = (count, noun, plural = `${noun}s`) => `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;
const formatWords = (key) => key.replaceAll("_", " ").replace(/^./, (letter) => letter.toUpperCase());

function formatOffset(seconds, decimals = 1) {
  const rounded = Number(Math.max(seconds, 0).toFixed(decimals));
  const hours = Math.floor(rounded / 3600), minutes = Math.floor(rounded / 60) % 60;
  const start = hours ? `${hours}:${String(minutes).padStart(2, "0")}` : minutes;
  return `${start}:${(rounded % 60).toFixed(decimals).padStart(decimals ? 4 : 2, "0")}`;
}
const formatDuration = (seconds) => (seconds < 59.95 ? `${seconds.toFixed(1)} s` : formatOffset(seconds, 0));

// A clip's `start_s` holds the camera's clock as if it were UTC, so the reader's time zone never shifts it.
const formatClock = (seconds) => new Date(1000 * seconds).toISOString().slice(11, 19);
const dateFormat = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeZone: "UTC" });
const formatDate = (seconds) => dateFormat.format(1000 * seconds);
const hasClock = (clip) => clip.zone !== null;
const formatClipTime = (clip, seconds) => (hasClock(clip) ? formatClock(clip.start_s + seconds) : formatOffset(seconds));
