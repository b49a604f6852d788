// Saving verdicts and notes through the server. The page shows only what the server has stored.
const NOTE_DELAY_MS = 400;
const noteInput = getElement("note"), undoStack = [];
let requestQueue = Promise.resolve(), pendingCount = 0, noteTimer, notedEvent, isDeciding = false;

async function sendRequest(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error("the server does not answer; run vad review again, and open its new address");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

function showStatus(element, text, isError = false) {
  element.textContent = text;
  element.classList.toggle("error", isError);
}

// Requests run in order, so that a later change cannot be overwritten by an earlier one.
function enqueueChange(statusElement, change) {
  pendingCount++;
  requestQueue = requestQueue.then(change).catch((error) => {
    showStatus(statusElement, `Not saved: ${error.message}.`, true);
    if (!player.open) addWarning(statusElement.textContent);
  }).finally(() => pendingCount--);
  return requestQueue;
}
const putJson = (path, value) =>
  sendRequest(path, { method: "PUT", headers: { "Content-Type": "application/json" }, body: JSON.stringify(value) });

function showVerdict() {
  getElement("verdict-controls").inert = openedEvent.kind !== "anomaly";
  for (const label in VERDICT_NAMES) getElement(label).ariaPressed = getVerdict(openedEvent).label === label;
  getElement("undo").disabled = !undoStack.length;
  getElement("clear").disabled = !getVerdict(openedEvent).label;
}

async function storeVerdict(event, changes) {
  const verdict = { ...getVerdict(event), ...changes };
  await putJson(`events/${event.id}/verdict`, verdict);
  run.verdicts[event.id] = verdict;
  for (const equalEvent of run.events.filter(({ id }) => id === event.id)) {
    fillCard(equalEvent);
    equalEvent.marker.setAttribute("class", `${event.kind} ${verdict.label}`);
  }
  showTotals();
  const description = "note" in changes ? "note" : VERDICT_NAMES[verdict.label]?.toLowerCase() ?? "no verdict";
  showStatus(getElement("save-status"), `Saved: ${description} at ${formatClipTime(run.clips[event.clip], event.start_s)}.`);
}

function saveNote() {
  const event = notedEvent, note = noteInput.value.toWellFormed();
  clearTimeout(noteTimer);
  notedEvent = null;
  if (event) enqueueChange(getElement("save-status"), () => storeVerdict(event, { note }));
}

// A second key press is dropped until the next event is shown, so that no event is decided unseen.
async function decideEvent(label) {
  const event = openedEvent;
  if (event.kind !== "anomaly" || isDeciding) return;
  isDeciding = true;
  getElement("player-title").focus();  // on the clicked button, Space would decide the next event too
  saveNote();
  await enqueueChange(getElement("save-status"), async () => {
    const previousLabel = getVerdict(event).label;
    await storeVerdict(event, { label });
    undoStack.push([event, previousLabel]);
    if (label && player.open && openedEvent === event) stepEvent(1);
    showVerdict();
  });
  isDeciding = false;
}

const undoVerdict = () => enqueueChange(getElement("save-status"), async () => {
  if (!undoStack.length) return;
  const [event, label] = undoStack.at(-1);
  await storeVerdict(event, { label });
  undoStack.pop();
  openEvent(event);
});

async function downloadVideo() {
  const button = getElement("download"), status = getElement("save-status");
  button.disabled = true;
  showStatus(status, "Preparing the video…");
  try {
    const event = openedEvent, content = await (await sendRequest(`events/${event.id}/video`)).blob();
    const name = `${run.clips[event.clip].name}_${Math.floor(event.start_s)}s.mp4`;
    const link = createHtml("a", { href: URL.createObjectURL(content), download: name });
    link.click();
    URL.revokeObjectURL(link.href);
    showStatus(status, "");
  } catch (error) {
    showStatus(status, `Not downloaded: ${error.message}.`, true);
  }
  button.disabled = false;
}

Object.assign(shortcuts, { i: () => decideEvent("incident"), f: () => decideEvent("false_alarm"), u: undoVerdict, n: () => noteInput.focus() });
for (const label in VERDICT_NAMES) getElement(label).onclick = () => decideEvent(label);
getElement("clear").onclick = () => decideEvent("");
getElement("undo").onclick = undoVerdict;
getElement("download").onclick = downloadVideo;
noteInput.onblur = saveNote;
noteInput.oninput = () => {
  notedEvent = openedEvent;
  clearTimeout(noteTimer);
  noteTimer = setTimeout(saveNote, NOTE_DELAY_MS);
};
noteInput.onkeydown = (keyEvent) => {
  if (keyEvent.isComposing || keyEvent.shiftKey || !["Enter", "Escape"].includes(keyEvent.key)) return;
  keyEvent.preventDefault();
  getElement("player-title").focus();
};
player.addEventListener("leave", saveNote);
player.addEventListener("enter", () => {
  noteInput.value = getVerdict(openedEvent).note;
  showVerdict();
});
addEventListener("beforeunload", (unloadEvent) => {
  saveNote();
  if (pendingCount) unloadEvent.preventDefault();
});
