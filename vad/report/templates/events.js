// The lists of events: their order, their filters, and the address that records both.
const VERDICT_NAMES = { incident: "Incident", false_alarm: "False alarm" };
const LIST_IDS = { anomaly: "events", scene_changed: "unmonitored", gap: "unmonitored", miss: "misses" };
const PAGE_SIZE = 300;
const lists = Object.fromEntries(Object.values(LIST_IDS).map((id) => [id, { events: [], start: 0 }]));
const filters = getElement("filters");
let run, shownEvents = [];

const getVerdict = (event) => run.verdicts[event.id] ?? { label: "", note: "" };
const describeReason = (event) => formatWords(event.reason || event.kind);

// A stationary object has no score of its own, so it ranks by how long it stayed.
function measureSeverity(event) {
  const { level, background_score: background } = run.threshold;
  if (event.reason === "stationary" && event.kind === "anomaly") return 1 + Math.min((event.end_s - event.start_s) / 60, 2);
  return event.peak_score == null ? 0 : (event.peak_score - background) / Math.max(level - background, 1e-9);
}

function describeMissingMedia(event) {
  return event.kind === "gap" ? "No video was readable here." : "No image: the video was moved, deleted or changed after scoring.";
}

function fillCard(event) {
  event.card ??= Object.assign(createHtml("button", {}), { onclick: () => openEvent(event) });
  const clip = run.clips[event.clip], { label, note } = getVerdict(event);
  const hasScore = event.kind === "anomaly" && event.reason !== "stationary";
  const badge = VERDICT_NAMES[label] ?? (event.is_false ? "Not in the labels" : "");
  event.image ??= event.media ? createHtml("img", { loading: "lazy", src: `${event.media}.jpg`, alt: "" }) :
    createHtml("span", { class: "placeholder hint" }, describeMissingMedia(event));
  event.card.className = `event ${event.kind} ${label}`;
  event.card.replaceChildren(event.image, badge && createHtml("span", { class: "badge" }, badge),
    createHtml("span", { class: "line" }, createHtml("b", {}, formatClipTime(clip, event.start_s)),
      createHtml("span", { class: "score" }, hasScore ? `${event.severity.toFixed(1)}× threshold` : "")),
    createHtml("span", { class: "line" }, `${describeReason(event)} · ${formatDuration(event.end_s - event.start_s)}`,
      createHtml("span", { class: "hint" }, hasClock(clip) ? formatDate(clip.start_s + event.start_s) : "")),
    createHtml("span", { class: "name hint" }, isolateText(clip.name)),
    note && createHtml("span", { class: "note", dir: "auto" }, note));
  return event.card;
}

function showPage(id, start, size = PAGE_SIZE) {
  const { events } = Object.assign(lists[id], { start }), list = getElement(id), pager = list.nextElementSibling;
  list.replaceChildren();
  populateNode(list, {}, events.slice(start, start + size).map(fillCard));
  const createButton = (text, target) => Object.assign(createHtml("button", {}, text),
    { disabled: !events[target], onclick: () => focusCard(events[target]) });
  pager.hidden = events.length <= size;
  pager.replaceChildren(createButton("Previous page", start - size),
    `${start + 1} to ${Math.min(start + size, events.length)} of ${events.length}`, createButton("Next page", start + size));
}

function focusCard(event) {
  const id = LIST_IDS[event.kind], index = lists[id].events.indexOf(event), start = index - (index % PAGE_SIZE);
  if (index >= 0 && start !== lists[id].start) showPage(id, start);
  event.card?.focus();
}

function preparePrinting(isPrinting) {
  for (const id in lists) showPage(id, 0, isPrinting ? Infinity : PAGE_SIZE);
  if (isPrinting) for (const image of document.images) image.loading = "eager";
}

function showRun(selectedRun) {
  run = selectedRun;
  for (const event of run.events) event.severity = measureSeverity(event);
  const fillOptions = (name, values, format) => filters[name].replaceChildren(
    new Option("All", ""), ...[...new Set(values)].filter(Boolean).sort().map((value) => new Option(format(value), value)));
  fillOptions("clip", run.clips.map((clip) => clip.name), String);
  fillOptions("reason", run.events.map((event) => event.reason), formatWords);
  showSummary();
  showTimelines();
}

function applyFilters() {
  const { sort, clip, reason, verdict } = Object.fromEntries(new FormData(filters));
  const compareTimes = (first, second) => {
    const [firstClip, secondClip] = [run.clips[first.clip], run.clips[second.clip]];
    return firstClip.axis - secondClip.axis || firstClip.start_s + first.start_s - secondClip.start_s - second.start_s;
  };
  const selected = run.events.filter((event) =>
    (!clip || event.parts.some(([index]) => run.clips[index].name === clip)) && (!reason || event.reason === reason) &&
    (!verdict || (event.kind === "anomaly" && (getVerdict(event).label || "unreviewed") === verdict)));
  selected.sort((first, second) => (sort ? 0 : second.severity - first.severity) || compareTimes(first, second));
  for (const [id, list] of Object.entries(lists)) {
    list.events = selected.filter((event) => LIST_IDS[event.kind] === id);
    getElement(id).parentElement.hidden = id !== "events" && !list.events.length;
    showPage(id, 0);
  }
  shownEvents = Object.values(lists).flatMap((list) => list.events);
  const isFiltered = selected.length < run.events.length;
  getElement("shown").textContent = `${isFiltered ? `${selected.length} of ` : ""}${formatCount(run.events.length, "event")}`;
  getElement("no-events").hidden = getElement("events").hasChildNodes();
  getElement("no-events").textContent = isFiltered ? "No anomaly matches the filters." :
    run.monitored_fraction ? "Nothing unusual was found in the monitored video." : "Nothing was monitored, so nothing could be found.";
}

function createAddress(values) {
  const entries = Object.entries({ run: runs.indexOf(run), ...values }).filter(([, value]) => value);
  return `#${new URLSearchParams(entries)}`;
}
const recordAddress = (event) =>
  history.replaceState(null, "", createAddress({ ...Object.fromEntries(new FormData(filters)), event: event?.id }));

function applyAddress() {
  const values = new URLSearchParams(location.hash.slice(1)), selectedRun = runs[Number(values.get("run"))] ?? runs[0];
  if (selectedRun !== run) showRun(selectedRun);
  for (const select of filters.elements) {
    select.value = values.get(select.name) ?? "";
    select.selectedIndex = Math.max(select.selectedIndex, 0);
  }
  applyFilters();
  const event = run.events.find(({ id }) => id === values.get("event"));
  if (event) openEvent(event);
  else if (values.get("event")) addWarning("The linked event is not in these results, which may have been scored again.");
}

function moveFocus(keyEvent) {
  if (keyEvent.altKey || keyEvent.ctrlKey || keyEvent.metaKey || keyEvent.target.closest("select, dialog")) return;
  const index = shownEvents.findIndex((event) => event.card === document.activeElement);
  const rowLength = index < 0 ? 0 : getComputedStyle(document.activeElement.parentElement).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -rowLength, ArrowDown: rowLength }[keyEvent.key];
  if (!step || !shownEvents.length) return;
  keyEvent.preventDefault();
  focusCard(shownEvents[Math.min(Math.max(index + step, 0), shownEvents.length - 1)]);
}

filters.onchange = () => {
  applyFilters();
  recordAddress();
};
addEventListener("hashchange", applyAddress);
addEventListener("keydown", moveFocus);
addEventListener("beforeprint", () => preparePrinting(true));
addEventListener("afterprint", () => preparePrinting(false));
matchMedia("print").onchange = ({ matches }) => preparePrinting(matches);
