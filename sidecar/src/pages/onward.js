"use strict";
// Takes the visitor on with the URL's fragment, which only a script can see, and with no added trust.
(() => {
  const { hash } = location;
  const script = document.currentScript?.outerHTML;

  // Behind an ingress that has removed the page's sandbox, a frame with one stands in for it.
  const goFromSandbox = () => {
    const link = document.querySelector("a");
    if (!link) return;
    window.stop();
    link.href = new URL(hash, link.href).href;
    link.target = "_top";
    const frame = document.createElement("iframe");
    frame.sandbox.add("allow-scripts", "allow-downloads", "allow-top-navigation");
    frame.srcdoc = link.outerHTML + script;
    link.replaceWith(frame);
  };
  if (location.href === "about:srcdoc") return top?.location.replace(document.links[0].href);

  const refresh = document.querySelector("meta[http-equiv]")?.getAttribute("content");
  const [, seconds, url] = /^(\d+); url=(.*)/.exec(refresh ?? "") ?? [];
  const isLastHop = seconds === "0";
  if (isLastHop && origin !== "null" && top === window) return addEventListener("load", goFromSandbox);
  if (!hash) return;

  for (const link of document.links) {
    if (link.search.includes("_weir=")) link.hash = hash;
    // A link to this very URL would only scroll.
    if (link.href === location.href && !link.target) link.addEventListener("click", () => location.reload());
  }
  const go = () => location.replace(url + hash);
  if (isLastHop) go();
  else if (seconds) {
    addEventListener("load", () => {
      // It cancels the refresh, which would drop the fragment.
      window.stop();
      setTimeout(go, Number(seconds) * 1000);
    });
  }
})();
