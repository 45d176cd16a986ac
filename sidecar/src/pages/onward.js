"use strict";
// Only a script can see the URL's fragment, and carry it on.
(() => {
  const { hash } = new URL(document.baseURI);
  // The frame that stands in for a sandbox which an ingress has removed.
  if (location.href === "about:srcdoc") return top?.location.replace(new URL(hash, document.links[0].href));
  if (!hash) return;
  for (const link of document.links) {
    if (link.search.includes("_weir=")) link.hash = hash;
    // A link to this very URL would only scroll.
    if (link.href === location.href && !link.target) link.addEventListener("click", () => location.reload());
  }
  const refresh = document.querySelector("meta[http-equiv]")?.getAttribute("content");
  const [, seconds, url] = /^(\d+); url=(.*)/.exec(refresh ?? "") ?? [];
  const go = () => location.replace(url + hash);
  if (seconds === "0") go();
  else if (seconds) {
    addEventListener("load", () => {
      // It cancels the refresh, which would drop the fragment.
      window.stop();
      setTimeout(go, Number(seconds) * 1000);
    });
  }
})();
