// The page's heading, warnings and totals.
const addWarning = (...children) => getElement("warnings").append(createHtml("li", {}, children));

function showTotals() {
  const anomalies = run.events.filter((event) => event.kind === "anomaly");
  const reviewedCount = anomalies.filter((event) => getVerdict(event).label).length;
  getElement("summary").replaceChildren(...createTerms({
    Anomalies: run.monitored_fraction || anomalies.length ? anomalies.length.toLocaleString("en") : "Unknown",
    ...((review || reviewedCount) && { Reviewed: `${reviewedCount} of ${anomalies.length}` }),
    "Unmonitored periods": run.events.filter((event) => LIST_IDS[event.kind] === "unmonitored").length,
    Monitored: formatPercent(Math.floor(1000 * run.monitored_fraction + 1e-6) / 1000),
    [`Video, in ${formatCount(run.clips.length, "clip")}`]: formatOffset(run.clips.reduce((sum, clip) => sum + clip.duration_s, 0), 0),
    ...(run.metrics && { [`Frame AUC${run.metrics.unmonitored_frames ? ", where monitored" : ""}`]: formatPercent(run.metrics.frame_auc) }),
  }));
}

function describeDates() {
  const times = run.clips.filter(hasClock).flatMap((clip) => [clip.start_s, clip.start_s + clip.duration_s]).sort((first, second) => first - second);
  const formatTimestamp = (seconds) => `${formatDate(seconds)}, ${formatClock(seconds).slice(0, 5)}`;
  const written = new Date(writtenAt ?? document.lastModified).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
  return `${times.length ? `Video from ${formatTimestamp(times[0])} to ${formatTimestamp(times.at(-1))}. ` : ""}Written ${written}.`;
}

function showSummary() {
  const { level, alarms_per_hour: rate, requested_per_hour: requested } = run.threshold;
  [...getElement("runs").children].forEach((button, index) => (button.ariaPressed = runs[index] === run));
  getElement("dates").textContent = describeDates();
  getElement("warnings").replaceChildren();
  if (!run.monitored_fraction) addWarning("None of this video was monitored. Check that the model is of this camera.");
  for (const other of runs.filter((item) => item.has_other_clips)) {
    addWarning(isolateText(other.name), " was scored on other clips than ", isolateText(runs[0].name), ", so their figures are not comparable.");
  }
  for (const failure of run.failures) addWarning("Not scored in full: ", isolateText(failure));
  getElement("skipped").hidden = !run.skipped.length;
  getElement("skipped").replaceChildren(createHtml("summary", {}, `${formatCount(run.skipped.length, "file")} skipped`),
    createHtml("div", {}, run.skipped.map((message) => createHtml("p", {}, isolateText(message)))));
  getElement("rate").textContent = `The threshold of ${formatNumber(level)} is set for at most about ${formatNumber(rate)} false alarms an hour` +
    (rate > requested ? `, the lowest rate that the normal video supports. More video would allow ${formatNumber(requested)}.` : ".");
  getElement("normal").replaceChildren(createRow("th", ["Clip", "Time", "Score"]),
    ...run.highest_normal.map((peak) => createRow("td", [isolateText(peak.clip), formatOffset(peak.time_s), formatNumber(peak.score)])));
  getElement("unmatched").hidden = !run.unmatched_verdicts.length;
  getElement("unmatched").querySelector("table").replaceChildren(createRow("th", ["Clip and note", "Time", "Verdict"]),
    ...run.unmatched_verdicts.map(({ clip, start_s, label, note }) =>
      createRow("td", [[isolateText(clip), createHtml("p", { class: "hint", dir: "auto" }, note)], formatOffset(start_s), VERDICT_NAMES[label] ?? "–"])));
  showTotals();
}

for (const item of runs) {
  getElement("runs").appendChild(createHtml("button", {}, isolateText(item.name))).onclick = () => {
    showRun(item);
    applyFilters();
    recordAddress();
  };
}
