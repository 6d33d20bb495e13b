// Every page works without this script. It keeps the cards live and helps to select.
"use strict";

const live = document.querySelector("[data-live]");

async function refresh() {
  if (!document.hidden) {
    const html = await fetch(live.dataset.live).then((reply) => (reply.ok ? reply.text() : null)).catch(() => null);
    document.getElementById("stale").hidden = html !== null;
    live.classList.toggle("stale", html === null);
    // The server's templates have escaped it. Replacing a focused link would lose the reader's place.
    if (html !== null && !live.querySelector(":focus-visible")) live.innerHTML = html;
  }
  setTimeout(refresh, 1000);
}

if (live) setTimeout(refresh, 1000);

const selectAll = document.getElementById("select-all");
if (selectAll) {
  const boxes = [...selectAll.form.querySelectorAll("input[name=id]")];
  const button = document.getElementById("redrive-selected");
  const update = () => {
    const selected = boxes.filter((box) => box.checked).length;
    selectAll.checked = selected === boxes.length;
    selectAll.indeterminate = selected > 0 && selected < boxes.length;
    button.disabled = selected === 0;
    button.textContent = selected ? `Redrive ${selected} selected…` : "Redrive selected…";
  };
  selectAll.addEventListener("change", () => boxes.forEach((box) => (box.checked = selectAll.checked)));
  selectAll.form.addEventListener("change", update);
  window.addEventListener("pageshow", update);
}

// A second click would cancel the request of the first, and with it the redrive.
const confirmButton = document.getElementById("confirm");
confirmButton?.form.addEventListener("submit", () => {
  confirmButton.disabled = true;
  confirmButton.textContent = "Redriving…";
});
