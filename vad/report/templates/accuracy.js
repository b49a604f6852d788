// The ROC curves and metrics of each run, if there are labels.
const COLORS = ["#2458d6", "#e07b00", "#8a3ffc", "#1d9463"];

function createRocFigure(kind, caption) {
  const grid = [0, 25, 50, 75, 100].flatMap((at) => [
    createSvg("line", { class: "grid", x1: at, x2: at, y1: 0, y2: 100 }), createSvg("line", { class: "grid", y1: at, y2: at, x1: 0, x2: 100 }),
    createSvg("text", { x: at, y: 106 }, at), createSvg("text", { x: -5, y: 101.5 - at }, at)]);
  const curves = runs.map((item, index) => createSvg("polyline", {
    style: `stroke: ${COLORS[index % COLORS.length]}; stroke-width: 2`,
    points: (item.curves?.[kind] ?? []).map(([x, y]) => `${100 * x},${100 - 100 * y}`).join(" ") }));
  return createHtml("figure", {}, createHtml("figcaption", {}, caption), createSvg("svg", { viewBox: "-17 -4 123 119" }, grid, curves,
    createSvg("text", { x: 50, y: 113 }, "false positive rate, %"),
    createSvg("text", { transform: "rotate(-90)", x: -50, y: -12 }, "true positive rate, %")));
}

function showAccuracy() {
  getElement("accuracy").hidden = !runs.some((item) => item.metrics);
  for (const [kind, caption] of [["frame", "Frame ROC"], ["pixel", "Pixel ROC (40% rule)"]]) {
    if (runs.some((item) => item.curves?.[kind])) getElement("curves").append(createRocFigure(kind, caption));
  }
  const metricRows = [["Frame AUC", "frame_auc", formatPercent],
    ["Its 95% interval over clips", "frame_auc_ci_low", (low, { frame_auc_ci_high: high }) => (low == null ? "–" : `${formatPercent(low)} to ${formatPercent(high)}`)],
    ["Unmonitored frames, left out of the AUCs", "unmonitored_frames", String], ["Equal error rate", "frame_eer", formatPercent],
    ["Pixel AUC", "pixel_auc", formatPercent], ["Event recall", "event_recall", formatPercent],
    ["Event precision", "event_precision", formatPercent], ["Median delay, s", "event_delay_s", formatNumber],
    ["False alarms an hour, observed", "false_alarms_per_hour", formatNumber],
    ["False alarms an hour, promised", "promised_alarms_per_hour", formatNumber]];
  const names = runs.map((item, index) => createHtml("span", { style: `color: ${COLORS[index % COLORS.length]}` }, isolateText(item.name)));
  getElement("comparison").append(createRow("th", ["", ...names]),
    ...metricRows.map(([name, key, format]) => createRow("td", [name, ...runs.map((item) => format(item.metrics?.[key], item.metrics ?? {}))])));
}

showAccuracy();
