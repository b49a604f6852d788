// One time axis for each night or recording: the scores, and a marker for each event below them.
const PLOT_HEIGHT = 48, LANE_HEIGHT = 12, MIN_MARKER_FRACTION = 0.006, MAX_SPACED_LANE_COUNT = 4;
const TICK_INTERVALS_S = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
const MAX_TICK_COUNT = 9;

const getAxisTime = (event, seconds) => run.clips[event.clip].start_s + seconds;

// Markers that overlap get separate lanes. In a dense night, only events that overlap in time do.
function assignLanes(events, minDuration) {
  const laneEnds = [];
  for (const event of events) {
    const start = getAxisTime(event, event.start_s), end = getAxisTime(event, event.end_s);
    const findLane = (name) => [...laneEnds, null].findIndex((lane) => !lane || lane[name] < start);
    const spacedLane = findLane("markerEnd");
    event.lane = spacedLane < MAX_SPACED_LANE_COUNT ? spacedLane : findLane("end");
    laneEnds[event.lane] = { end, markerEnd: Math.max(end, start + minDuration) };
  }
  return laneEnds.length;
}

function createTicks(clip, start, duration) {
  const interval = TICK_INTERVALS_S.find((seconds) => duration / seconds < MAX_TICK_COUNT) ?? duration / MAX_TICK_COUNT;
  const ticks = [];
  for (let time = Math.ceil(start / interval) * interval; time < start + 0.95 * duration; time += interval) {
    const text = hasClock(clip) ? formatClock(time).slice(0, interval < 60 ? 8 : 5) : formatOffset(time, 0);
    ticks.push(createHtml("span", { style: `left: ${(100 * (time - start)) / duration}%` }, text));
  }
  return createHtml("div", { class: "ticks hint" }, ticks);
}

function createAxisHeading(clips, events, start, duration) {
  const [first] = clips, anomalyCount = events.filter((event) => event.kind === "anomaly").length;
  const auc = clips.length === 1 ? run.metrics?.clips[run.clips.indexOf(first)].frame_auc : null;
  const details = [clips.some((clip) => clip.incomplete) && "incomplete", auc != null && `AUC ${formatPercent(auc)}`,
    formatCount(anomalyCount, "anomaly", "anomalies"), formatDuration(duration)];
  return createHtml("p", { class: "line" },
    createHtml("span", { class: "name" }, hasClock(first) ? createHtml("b", {}, `${formatDate(start)} ${first.zone} `) : "",
      isolateText(first.name), clips.length > 1 ? ` and ${formatCount(clips.length - 1, "more file")}` : ""),
    createHtml("span", { class: "hint" }, details.filter(Boolean).join(" · ")));
}

function createTimeline(clips, events, scaleScore) {
  clips.sort((first, second) => first.start_s - second.start_s);
  events.sort((first, second) => getAxisTime(first, first.start_s) - getAxisTime(second, second.start_s));
  const start = clips[0].start_s, clipsEnd = clips.at(-1).start_s + clips.at(-1).duration_s;
  const duration = events.reduce((end, event) => Math.max(end, getAxisTime(event, event.end_s)), clipsEnd) - start;
  const scaleTime = (time) => (1000 * (time - start)) / duration;
  const createBand = (className, from, to, y, height, minFraction = 0.002) =>
    createSvg("rect", { class: className, x: scaleTime(from), width: 1000 * Math.max((to - from) / duration, minFraction), y, height });
  const marked = events.filter((event) => LIST_IDS[event.kind] !== "unmonitored");
  const height = PLOT_HEIGHT + 3 + LANE_HEIGHT * assignLanes(marked, MIN_MARKER_FRACTION * duration);
  for (const event of events) {
    const interval = [getAxisTime(event, event.start_s), getAxisTime(event, event.end_s)];
    event.marker = event.lane == null ? createBand("unmonitored", ...interval, 0, PLOT_HEIGHT) :
      createBand(`${event.kind} ${getVerdict(event).label}`, ...interval, PLOT_HEIGHT + 3 + LANE_HEIGHT * event.lane, LANE_HEIGHT - 2, MIN_MARKER_FRACTION);
    event.marker.append(createSvg("title", {}, `${formatClipTime(run.clips[event.clip], event.start_s)} ${describeReason(event)}`));
  }
  const level = scaleScore(run.threshold.level);
  const plot = createSvg("svg", { viewBox: `0 0 1000 ${height}`, height, preserveAspectRatio: "none", role: "img", "aria-label": "Scores over time" },
    createSvg("rect", { class: "no-video", width: 1000, height: PLOT_HEIGHT }),
    clips.map((clip) => createBand("video", clip.start_s, clip.start_s + clip.duration_s, 0, PLOT_HEIGHT)),
    clips.map((clip) => [
      clip.labelled.map(([from, to]) => createBand("labelled", clip.start_s + from, clip.start_s + to, PLOT_HEIGHT - 3, 3)),
      createSvg("polyline", { points: clip.scores.map((score, index) => `${scaleTime(clip.start_s + clip.times_s[index])},${scaleScore(score)}`).join(" ") })]),
    createSvg("line", { class: "threshold", x1: 0, x2: 1000, y1: level, y2: level }),
    events.map((event) => event.marker));
  plot.onclick = (click) => {
    const box = plot.getBoundingClientRect(), time = start + (duration * (click.clientX - box.left)) / box.width;
    const measureDistance = (event) => Math.abs(getAxisTime(event, event.peak_s) - time);
    const nearest = events.find((event) => event.marker === click.target) ??
      (marked.length ? marked : events).toSorted((first, second) => measureDistance(first) - measureDistance(second))[0];
    if (nearest) openEvent(nearest);
  };
  return createHtml("div", { class: "timeline" }, createAxisHeading(clips, events, start, duration), plot, createTicks(clips[0], start, duration));
}

function showTimelines() {
  const { level } = run.threshold;
  const low = run.clips.reduce((least, clip) => Math.min(least, ...clip.scores), level - 1e-6);
  const peak = run.events.reduce((most, event) => Math.max(most, event.kind === "anomaly" ? event.peak_score : level), level);
  const high = Math.min(peak, level + 4 * (level - low)) + 0.15 * (level - low);
  const scaleScore = (score) => (PLOT_HEIGHT - 4 - ((PLOT_HEIGHT - 6) * (Math.min(score, high) - low)) / (high - low)).toFixed(1);
  const eventsByAxis = Object.groupBy(run.events, (event) => run.clips[event.clip].axis);
  const timelines = Object.entries(Object.groupBy(run.clips, (clip) => clip.axis))
    .map(([axis, clips]) => createTimeline(clips, eventsByAxis[axis] ?? [], scaleScore));
  getElement("timelines").replaceChildren(...timelines);
  getElement("labelled-key").hidden = !run.metrics;
}
