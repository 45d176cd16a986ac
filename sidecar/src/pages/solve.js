"use strict";
// SHA-256 is written out, since pages on plain HTTP have no crypto.subtle.
(() => {
  const status = /** @type {HTMLElement} */ (document.querySelector("[data-puzzle]"));
  // The waiting page has none. It goes on by itself, whatever becomes of the puzzle.
  const bar = document.querySelector("progress");
  // A page may have this script twice, inline and linked, in case one of them is forbidden.
  if (status.dataset.state) return;
  const { puzzle = "", cookie = "", solving = "", cookies, later, bits, parts, seconds, domain, url } = status.dataset;
  status.dataset.state = "solving";
  status.textContent = solving;
  if (bar) bar.hidden = false;

  /** @type {number[]} */
  const primes = [];
  for (let n = 2; primes.length < 64; n++) if (primes.every((p) => n % p)) primes.push(n);
  /** @param {number} root */
  const fraction = (root) => ((root % 1) * 2 ** 32) | 0;
  const K = Int32Array.from(primes, (p) => fraction(Math.cbrt(p)));
  const H = Int32Array.from(primes.slice(0, 8), (p) => fraction(Math.sqrt(p)));
  /** @type {(x: number, n: number) => number} */
  const turn = (x, n) => (x >>> n) | (x << (32 - n));

  // One block: the puzzle's last 16 bytes, a part's index, a nonce, and padding.
  const w = new Int32Array(64);
  for (let i = 0; i < 4; i++) w[i] = parseInt(puzzle.slice(-32).slice(8 * i, 8 * i + 8), 16);
  w[6] = 1 << 31;
  w[15] = 192;

  /** @returns {number} the hash's first word */
  function hash() {
    let a = H[0], b = H[1], c = H[2], d = H[3], e = H[4], f = H[5], g = H[6], h = H[7];
    for (let i = 0; i < 64; i++) {
      if (i > 15) {
        const x = w[i - 15], y = w[i - 2];
        w[i] = w[i - 16] + w[i - 7] + (turn(x, 7) ^ turn(x, 18) ^ (x >>> 3)) + (turn(y, 17) ^ turn(y, 19) ^ (y >>> 10));
      }
      const t = (h + (turn(e, 6) ^ turn(e, 11) ^ turn(e, 25)) + ((e & f) ^ (~e & g)) + K[i] + w[i]) | 0;
      const u = ((turn(a, 2) ^ turn(a, 13) ^ turn(a, 22)) + ((a & b) ^ (a & c) ^ (b & c))) | 0;
      h = g; g = f; f = e; e = (d + t) | 0; d = c; c = b; b = a; a = (t + u) | 0;
    }
    return a + H[0];
  }

  function stop(message = "") {
    status.dataset.state = "failed";
    status.textContent = message;
    if (bar) bar.hidden = true;
  }

  /** @returns {boolean} whether solutions keep being turned down, so that reloading would loop */
  function isLooping() {
    try {
      const times = (sessionStorage.getItem(cookie) ?? "").split(" ").filter((at) => Date.now() - Number(at) < 20000);
      sessionStorage.setItem(cookie, [...times, Date.now()].join(" "));
      return times.length > 3;
    } catch {
      return false;
    }
  }

  let pass = puzzle;
  function work() {
    // In slices, so that the page stays responsive.
    for (let tries = 0; tries < 60000 && w[4] < Number(parts); tries++) {
      if (Math.clz32(hash()) >= Number(bits)) {
        pass += "." + w[5].toString(16);
        w[4]++;
        if (bar) bar.value = w[4] / Number(parts);
        w[5] = -1;
      }
      w[5]++;
    }
    if (w[4] < Number(parts)) return void setTimeout(work);
    const isFramed = window.top !== window && window.isSecureContext;
    // A form from another site, as after a sign-in, brings only a cookie that allows that.
    const sites = isFramed || location.protocol === "https:" ? "; SameSite=None; Secure" : "";
    const scope = `${domain ? `; Domain=${domain}` : ""}${sites}${isFramed ? "; Partitioned" : ""}`;
    document.cookie = `${cookie}=${pass}; Path=/; Max-Age=${seconds}${scope}`;
    if (!document.cookie.includes(pass)) return stop(cookies);
    status.dataset.state = "solved";
    if (url) history.replaceState(null, "", url + location.hash);
    if (bar) location.reload();
  }

  if (isLooping()) stop(later);
  else work();
})();
