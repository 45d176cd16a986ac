"use strict";
// Only a script can see the URL's fragment and carry it on, or hold a reload back for the puzzle.
(() => {
  const { hash } = new URL(document.baseURI);
  // The frame that stands in for a sandbox which an ingress has removed.
  if (location.href === "about:srcdoc") return top?.location.replace(new URL(hash, document.links[0].href));
  const puzzle = /** @type {HTMLElement | null} */ (document.querySelector("[data-puzzle]"));
  if (!hash && !puzzle) return;
  for (const link of document.links) {
    if (link.search.includes("_weir=")) link.hash = hash;
    // A link to this very URL would only scroll.
    if (hash && link.href === location.href && !link.target) link.addEventListener("click", () => location.reload());
  }
  const refresh = document.querySelector("meta[http-equiv]")?.getAttribute("content");
  const [, seconds, url] = /^(\d+); url=(.*)/.exec(refresh ?? "") ?? [];
  const go = () => (url === location.search ? location.reload() : location.replace(url + hash));
  if (seconds === "0") go();
  else if (seconds) {
    addEventListener("load", () => {
      // It cancels the refresh, which would drop the fragment and the work so far.
      window.stop();
      const began = Date.now();
      const timer = setInterval(() => {
        const state = puzzle?.dataset.state;
        // A place in the line outlasts a minute's work.
        if (state !== "solved" && Date.now() - began < 1000 * (state === "solving" ? 60 : Number(seconds))) return;
        clearInterval(timer);
        go();
      }, 50);
    });
  }
})();
