// Choosing a word of a caption shows its heat map, and says what the model did for it.
for (const figure of document.querySelectorAll(".explained")) {
  figure.addEventListener("change", ({ target }) => {
    figure.querySelector(".heat")?.setAttribute("href", target.dataset.heat);
    figure.querySelector(".reading").textContent = target.dataset.reading;
  });
}
