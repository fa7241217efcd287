// Keeps what the user last pressed where it is on the screen, while the page is redrawn around it.

let anchor = null;

addEventListener(
  "click",
  ({ target }) => {
    if (!target.closest("dialog, .dock")) anchor = target.closest(".answer, .class");
  },
  { capture: true },
);

export function keepingPlace(draw) {
  const before = anchor?.isConnected && anchor.getBoundingClientRect();
  draw();
  if (before?.bottom > 0 && before.top < innerHeight && anchor.isConnected)
    scrollBy(0, anchor.getBoundingClientRect().top - before.top);
}
