// Choosing a word of a caption shows its heat map, and says what the model did for it.
for (const figure of document.querySelectorAll(".explained")) {
  figure.addEventListener("change", ({ target }) => {
    figure.querySelector(".heat")?.setAttribute("href", target.dataset.heat);
    figure.querySelector(".reading").textContent = target.dataset.reading;
  });
  // The browser would scroll only to the word, and leave its picture out of sight.
  figure.addEventListener("focusin", ({ target }) => {
    if (target.matches(":focus-visible")) figure.scrollIntoView({ block: "nearest" });
  });
}
