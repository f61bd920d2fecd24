// Zooms and moves the concept map by changing its viewBox, and keeps the list beside it in step.
const map = document.getElementById("map");
const list = document.getElementById("concept-list");
const view = map.viewBox.baseVal;
const { width, height } = view;
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const pointOf = (event) => new DOMPoint(event.clientX, event.clientY).matrixTransform(map.getScreenCTM().inverse());
const middle = () => ({ x: view.x + view.width / 2, y: view.y + view.height / 2 });

function show(x, y, zoom) {
  const [across, down] = [width / zoom, height / zoom];
  map.setAttribute("viewBox", [clamp(x, 0, width - across), clamp(y, 0, height - down), across, down].join(" "));
  map.style.setProperty("--zoom", zoom);
  map.classList.toggle("zoomed", zoom > 1);
}

function zoomBy(factor, about) {
  const zoom = clamp((factor * width) / view.width, 1, 30);
  const kept = width / zoom / view.width;
  show(about.x - (about.x - view.x) * kept, about.y - (about.y - view.y) * kept, zoom);
}

function choose(concept) {
  for (const each of document.querySelectorAll("[data-concept]")) {
    each.classList.toggle("chosen", each.dataset.concept === concept);
  }
  const disc = map.querySelector(".chosen .area")?.getBBox();
  if (!disc) return show(0, 0, 1);
  const zoom = clamp(height / disc.height / 1.8, 1, 30);
  show(disc.x + (disc.width - width / zoom) / 2, disc.y + (disc.height - height / zoom) / 2, zoom);
}

function describe(event) {
  document.getElementById("about").textContent = event.target.dataset.about ?? "";
}

map.addEventListener("wheel", (event) => {
  if (event.deltaY > 0 && !map.classList.contains("zoomed")) return; // the page scrolls on
  event.preventDefault();
  zoomBy(Math.exp(-clamp(event.deltaY, -100, 100) / 300), pointOf(event));
}, { passive: false });

let grabbed = null;
let dragged = 0;
map.addEventListener("pointerdown", (event) => ([grabbed, dragged] = [pointOf(event), 0]));
for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => (grabbed = null));
addEventListener("pointermove", (event) => {
  if (!grabbed) return;
  const now = pointOf(event);
  dragged += Math.hypot(event.movementX, event.movementY);
  show(view.x + grabbed.x - now.x, view.y + grabbed.y - now.y, width / view.width);
});
map.addEventListener("pointerover", describe);
map.addEventListener("click", (event) => {
  const disc = event.target.closest(".disc");
  if (!disc || dragged > 4) return;
  choose(disc.dataset.concept);
  list.scrollTop = list.querySelector(".chosen").offsetTop;
});
list.addEventListener("click", (event) => choose(event.target.closest(".concept")?.dataset.concept));
addEventListener("hashchange", () => choose(list.querySelector(":target")?.dataset.concept));
document.getElementById("zoom-in").addEventListener("click", () => zoomBy(1.6, middle()));
document.getElementById("zoom-out").addEventListener("click", () => zoomBy(1 / 1.6, middle()));
document.getElementById("zoom-reset").addEventListener("click", () => choose(null));
