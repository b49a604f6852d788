// Drawing ignore zones. A zone is its left, top, right and bottom, as fractions of the image's sides.
const MIN_ZONE_FRACTION = 0.01;
const zoneCanvas = getElement("zone-canvas"), zoneStatus = getElement("zone-status");
let dragOrigin;

function drawZones(zones) {
  getElement("zones").replaceChildren(...zones.map(([left, top, right, bottom]) =>
    createHtml("span", { style: `inset: ${100 * top}% ${100 - 100 * right}% ${100 - 100 * bottom}% ${100 * left}%` })));
  getElement("remove-zone").disabled = !zones.length;
}

const changeZones = (change) => enqueueChange(zoneStatus, async () => {
  const zones = change(review.zones);
  await putJson("zones", zones);
  review.zones = zones;
  showStatus(zoneStatus, `Saved: ${formatCount(zones.length, "zone")}.`);
}).then(() => drawZones(review.zones));

function locatePointer({ clientX, clientY }) {
  const { left, top, width, height } = zoneCanvas.getBoundingClientRect();
  return [(clientX - left) / width, (clientY - top) / height].map((value) => Number(Math.min(Math.max(value, 0), 1).toFixed(4)));
}

function getDraggedZone(pointerEvent) {
  const point = locatePointer(pointerEvent);
  return [Math.min, Math.max].flatMap((select) => point.map((value, axis) => select(value, dragOrigin[axis])));
}

zoneCanvas.onpointerdown = (pointerEvent) => {
  if (pointerEvent.button) return;
  dragOrigin = locatePointer(pointerEvent);
  zoneCanvas.setPointerCapture(pointerEvent.pointerId);
};
zoneCanvas.onpointermove = (pointerEvent) => dragOrigin && drawZones([...review.zones, getDraggedZone(pointerEvent)]);
zoneCanvas.onpointerup = (pointerEvent) => {
  const zone = dragOrigin && getDraggedZone(pointerEvent);
  if (zone && Math.min(zone[2] - zone[0], zone[3] - zone[1]) >= MIN_ZONE_FRACTION) changeZones((zones) => [...zones, zone]);
};
zoneCanvas.onlostpointercapture = () => {
  dragOrigin = null;
  if (!pendingCount) drawZones(review.zones);
};
getElement("remove-zone").onclick = () => changeZones((zones) => zones.slice(0, -1));
getElement("close-zones").onclick = () => getElement("zone-editor").close();
getElement("edit-zones").onclick = () => {
  zoneCanvas.firstElementChild.src = `${openedEvent.media}.jpg`;
  drawZones(review.zones);
  showStatus(zoneStatus, `${formatCount(review.zones.length, "zone")}.`);
  getElement("zone-editor").showModal();
};
player.addEventListener("enter", () => (getElement("edit-zones").disabled = !openedEvent.media));
