// A service worker that adds the two headers which threads need, and which few static hosts can send.

/** @typedef {Event & {request: Request, respondWith(response: Promise<Response>): void}} FetchEvent */

/** @param {Request} request */
async function isolated(request) {
  const response = await fetch(request);
  if (!response.ok) return response;
  const headers = new Headers(response.headers);
  headers.set("Cross-Origin-Opener-Policy", "same-origin");
  headers.set("Cross-Origin-Embedder-Policy", "require-corp");
  return new Response(response.body, { headers });
}

addEventListener("fetch", (given) => {
  const event = /** @type {FetchEvent} */ (given);
  if (event.request.mode === "navigate") event.respondWith(isolated(event.request));
});
