// The viewer of one event. Its layout does not depend on the video, so no control moves while that loads.
const player = getElement("player"), video = player.querySelector("video"), seekInput = getElement("seek");
const shortcuts = { ArrowLeft: () => stepEvent(-1), ArrowRight: () => stepEvent(1), " ": togglePlayback };
let openedEvent;

function describeEvent(event) {
  const clip = run.clips[event.clip], { label, note } = getVerdict(event);
  const peak = `${formatNumber(event.peak_score)}, for a threshold of ${formatNumber(run.threshold.level)}`;
  const kinds = { anomaly: "Anomaly", scene_changed: "Not monitored: the scene changed", gap: "Not monitored: a gap", miss: "Missed" };
  return {
    ...(label && !review && { Verdict: VERDICT_NAMES[label] }),
    ...(note && !review && { Note: isolateText(note) }),
    Kind: kinds[event.kind],
    ...(hasClock(clip) && { Time: `${formatDate(clip.start_s + event.start_s)}, ${formatClipTime(clip, event.start_s)} ${clip.zone}` }),
    Clip: [isolateText(clip.name), event.parts.length > 1 ? ` and ${formatCount(event.parts.length - 1, "more file")}` : ""],
    "In the clip": `${formatOffset(event.start_s)} to ${formatOffset(event.end_s)}`,
    Frames: `${event.start_frame} to ${event.end_frame}`,
    ...(event.peak_score != null && event.reason !== "stationary" && { "Peak score": peak }),
    ...(event.width && { Box: `${event.width}×${event.height} at ${event.x}, ${event.y}` }),
  };
}

function showMedia(event, message) {
  video.hidden = Boolean(message);
  getElement("no-media").textContent = message;
  getElement("transport").inert = Boolean(message);
  getElement("span").style.width = 0;
  getElement("clock").value = "";
  if (message) video.pause();
  else video.src = `${event.media}.mp4`;
}

function openEvent(event) {
  player.dispatchEvent(new Event("leave"));
  if (!shownEvents.includes(event)) {
    for (const name of ["clip", "reason", "verdict"]) filters[name].value = "";
    applyFilters();
  }
  const index = shownEvents.indexOf((openedEvent = event));
  showMedia(event, event.media ? "" : describeMissingMedia(event));
  getElement("similar").hidden = !event.similar;
  if (event.similar) getElement("similar").firstElementChild.src = event.similar;
  getElement("player-title").textContent = `${formatClipTime(run.clips[event.clip], event.start_s)} · ${describeReason(event)}`;
  getElement("position").textContent = `${index + 1} of ${shownEvents.length}`;
  getElement("player-details").replaceChildren(...createTerms(describeEvent(event)));
  getElement("previous").ariaDisabled = index === 0;
  getElement("next").ariaDisabled = index === shownEvents.length - 1;
  getElement("link").href = createAddress({ event: event.id });
  recordAddress(event);
  player.dispatchEvent(new Event("enter"));
  if (!player.open) player.showModal();
}

function stepEvent(step) {
  const event = shownEvents[shownEvents.indexOf(openedEvent) + step];
  if (event) openEvent(event);
}

function togglePlayback() {
  if (video.paused && !video.hidden) video.play().catch(() => {});  // the next event interrupts it
  else video.pause();
}

function showSpan() {
  const { clip, start_s: origin } = openedEvent.excerpt;
  const [, start, end] = openedEvent.parts.find(([index]) => index === clip);
  const [left, right] = [start, end].map((time) => 100 * Math.min(Math.max((time - origin) / video.duration, 0), 1));
  Object.assign(getElement("span").style, { left: `${left}%`, width: `${Math.max(right - left, 1)}%` });
  seekInput.max = video.duration;
  showClock();
}

function showClock() {
  if (video.hidden) return;
  const { clip, start_s: origin } = openedEvent.excerpt;
  seekInput.value = video.currentTime;
  getElement("clock").value = formatClipTime(run.clips[clip], origin + video.currentTime);
}

video.onloadedmetadata = () => video.hidden || showSpan();
video.ontimeupdate = showClock;
video.onplay = video.onpause = () => (getElement("play").textContent = video.paused ? "Play" : "Pause");
video.onerror = () => openedEvent.media && showMedia(openedEvent, "The excerpt cannot be played. Keep report-media beside the page.");
video.onclick = getElement("play").onclick = togglePlayback;
seekInput.oninput = () => (video.currentTime = seekInput.value);
getElement("previous").onclick = shortcuts.ArrowLeft;
getElement("next").onclick = shortcuts.ArrowRight;
getElement("close").onclick = () => player.close();
getElement("link").onclick = (click) => {
  click.preventDefault();
  navigator.clipboard?.writeText(click.target.href).then(() => (click.target.textContent = "Link copied"));
};
player.addEventListener("enter", () => (getElement("link").textContent = "Copy link"));
player.addEventListener("close", () => {
  if (player.open) return;
  player.dispatchEvent(new Event("leave"));
  video.pause();
  recordAddress();
  focusCard(openedEvent);
});
addEventListener("keydown", (keyEvent) => {
  const { key, target } = keyEvent, action = shortcuts[key.length === 1 ? key.toLowerCase() : key];
  const isNative = target.matches("textarea") || (target === seekInput && key.startsWith("Arrow")) || (key === " " && target.matches("button"));
  const isTopmost = player.open && !getElement("zone-editor")?.open;
  if (!action || !isTopmost || isNative || keyEvent.altKey || keyEvent.ctrlKey || keyEvent.metaKey) return;
  keyEvent.preventDefault();
  if (!keyEvent.repeat || key.startsWith("Arrow")) action();  // a held key must not decide unseen events
});
