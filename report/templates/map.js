// The concept map. It zooms and moves by changing its viewBox, and the chosen concept is kept in the address.
const MOST_ZOOM = 30;
const ZOOM_STEP = 1.6;
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
const inside = (a, b) => a.left >= b.left && a.right <= b.right && a.top >= b.top && a.bottom <= b.bottom;

function circleOf(disc) {
  const { cx, cy, r } = disc.querySelector(".area");
  return { x: cx.baseVal.value, y: cy.baseVal.value, radius: r.baseVal.value };
}

// The closest disc in a direction. A step to the side counts double, so that the arrows keep their line.
function neighbour(discs, from, [across, down]) {
  const start = circleOf(from);
  const cost = (disc) => {
    const { x, y } = circleOf(disc);
    const ahead = (x - start.x) * across + (y - start.y) * down;
    const aside = Math.abs((x - start.x) * down - (y - start.y) * across);
    return ahead > 0 ? ahead + 2 * aside : Infinity;
  };
  return discs.reduce((best, disc) => (cost(disc) < cost(best) ? disc : best), from);
}

function startMap(map) {
  const list = byId("concept-list");
  const menu = byId("concept-menu");
  const discs = [...map.querySelectorAll(".disc")];
  const labels = [...map.querySelectorAll("text")];
  const view = map.viewBox.baseVal;
  const { width, height } = view;
  const zoom = () => width / view.width;
  const middle = () => ({ x: view.x + view.width / 2, y: view.y + view.height / 2 });
  const pointOf = (event) => new DOMPoint(event.clientX, event.clientY).matrixTransform(map.getScreenCTM().inverse());
  const conceptInAddress = () => location.hash.match(/^#concept-(\d+)$/)?.[1];

  // Labels keep one size on the screen. Where two would collide, the chosen or the larger concept keeps its own.
  function placeLabels() {
    const frame = map.getBoundingClientRect();
    map.style.setProperty("--pixel", 1 / map.getScreenCTM().a);
    const first = [document.activeElement?.dataset.concept, conceptInAddress()];
    const rank = (label) => (first.includes(label.dataset.concept) ? first.indexOf(label.dataset.concept) : 2);
    const measured = labels.map((label) => [label, label.getBoundingClientRect()]);
    const taken = [];
    for (const [label, box] of measured.sort(([a], [b]) => rank(a) - rank(b))) {
      const fits = inside(box, frame) && !taken.some((other) => overlap(box, other));
      label.classList.toggle("placed", fits);
      if (fits) taken.push(box);
    }
  }

  function show(x, y, scale) {
    const across = width / scale;
    const down = height / scale;
    map.setAttribute("viewBox", [clamp(x, 0, width - across), clamp(y, 0, height - down), across, down].join(" "));
    map.classList.toggle("zoomed", scale > 1);
    placeLabels();
  }

  const centreOn = ({ x, y }, scale) => show(x - width / scale / 2, y - height / scale / 2, scale);

  function zoomBy(factor, about = middle()) {
    const scale = clamp(factor * zoom(), 1, MOST_ZOOM);
    const kept = zoom() / scale;
    show(about.x - (about.x - view.x) * kept, about.y - (about.y - view.y) * kept, scale);
  }

  // The map is one stop for the Tab key, at this disc.
  function setTabStop(disc) {
    for (const each of discs) each.setAttribute("tabindex", each === disc ? 0 : -1);
  }

  function showChosen() {
    const concept = conceptInAddress();
    for (const each of document.querySelectorAll("[data-concept]")) {
      each.classList.toggle("chosen", each.dataset.concept === concept);
    }
    const disc = map.querySelector(".disc.chosen");
    menu.value = disc ? concept : "";
    if (!disc) return show(0, 0, 1);
    setTabStop(disc);
    centreOn(circleOf(disc), clamp(height / circleOf(disc).radius / 3.6, 1, MOST_ZOOM));
    list.scrollTop = list.querySelector(".chosen").offsetTop;
  }

  function choose(concept) {
    if (concept !== conceptInAddress()) history.pushState(null, "", concept ? `#concept-${concept}` : "#concepts");
    showChosen();
  }

  function followAddress() {
    showChosen();
    if (map.querySelector(".chosen")) map.closest(".atlas").scrollIntoView();
  }

  function describe(text) {
    byId("about").textContent = text ?? "";
  }

  map.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return; // the page scrolls
    event.preventDefault();
    zoomBy(Math.exp(-clamp(event.deltaY, -100, 100) / 300), pointOf(event));
  }, { passive: false });

  let grabbed = null;
  let dragged = 0;
  map.addEventListener("pointerdown", (event) => {
    grabbed = pointOf(event);
    dragged = 0;
  });
  for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => (grabbed = null));
  addEventListener("pointermove", (event) => {
    if (!grabbed) return;
    const now = pointOf(event);
    dragged += Math.hypot(event.movementX, event.movementY);
    show(view.x + grabbed.x - now.x, view.y + grabbed.y - now.y, zoom());
  });
  map.addEventListener("pointerover", (event) => describe(event.target.dataset.about));
  map.addEventListener("pointerleave", () => describe());
  map.addEventListener("click", (event) => {
    const disc = event.target.closest(".disc");
    if (disc && dragged <= 4) choose(disc.dataset.concept);
  });

  const keys = {
    Enter: (disc) => choose(disc.dataset.concept),
    Escape: () => choose(),
    "+": (disc) => zoomBy(ZOOM_STEP, circleOf(disc)),
    "=": (disc) => zoomBy(ZOOM_STEP, circleOf(disc)),
    "-": (disc) => zoomBy(1 / ZOOM_STEP, circleOf(disc)),
  };
  for (const [key, direction] of Object.entries(DIRECTIONS)) {
    keys[key] = (disc) => neighbour(discs, disc, direction).focus({ preventScroll: true });
  }
  for (const disc of discs) {
    disc.addEventListener("keydown", (event) => {
      if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      keys[event.key](disc);
    });
    disc.addEventListener("focus", () => {
      setTabStop(disc);
      if (grabbed) return; // a click, under which the map must not move
      centreOn(circleOf(disc), zoom());
      map.scrollIntoView({ block: "nearest" });
      describe(disc.getAttribute("aria-label"));
    });
    disc.addEventListener("blur", () => describe());
  }

  list.addEventListener("click", (event) => {
    const card = event.target.closest(".concept");
    if (card) choose(card.dataset.concept);
  });
  menu.addEventListener("change", () => choose(menu.value || undefined));
  byId("zoom-in").addEventListener("click", () => zoomBy(ZOOM_STEP));
  byId("zoom-out").addEventListener("click", () => zoomBy(1 / ZOOM_STEP));
  byId("zoom-reset").addEventListener("click", () => choose());
  addEventListener("hashchange", followAddress);
  addEventListener("load", followAddress);
  addEventListener("resize", placeLabels);
  showChosen();
}

if (byId("map")) startMap(byId("map"));
