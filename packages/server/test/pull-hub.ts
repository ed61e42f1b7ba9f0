// A local stand-in for the Hugging Face Hub: a paged listing, and downloads that are redirected to
// a second server, as large files are to a CDN.

import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";

export const REPOSITORY = "acme/Model-GGUF";

const PAGE = 2;

async function listen(handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  return { server, url: `http://127.0.0.1:${server.address().port}` };
}

export async function startHub(files: Record<string, Buffer>) {
  const hub = {
    files,
    /** Set to make the repository gated. */
    token: "",
    /** Changes an entry of the listing. */
    describe: (entry) => entry,
    /** Sends the body of a download. */
    send: (response, body) => response.end(body),
    /** Set to answer a request for the listing in another way. It returns whether it did. */
    refuse: (_response) => false,
    listings: 0,
    honoursRanges: true,
    downloads: [],
  };

  const cdn = await listen((request, response) => {
    const path = decodeURIComponent(request.url.slice(1));
    const { range, authorization } = request.headers;
    hub.downloads.push({ path, range, authorization });
    const content = hub.files[path];
    const start = hub.honoursRanges ? Number(/\d+/.exec(range ?? "0")[0]) : 0;
    if (start > 0) {
      response.statusCode = 206;
      response.setHeader("content-range", `bytes ${start}-${content.length - 1}/${content.length}`);
    }
    hub.send(response, content.subarray(start), path);
  });

  const api = await listen((request, response) => {
    const url = new URL(request.url, api.url);
    const resolvePath = `/${REPOSITORY}/resolve/main/`;
    if (url.pathname === `/api/models/${REPOSITORY}/tree/main`) {
      hub.listings++;
      if (hub.refuse(response)) return;
      const entries = Object.entries(hub.files).map(([path, content]) => {
        const size = content.length;
        const oid = createHash("sha256").update(content).digest("hex");
        return hub.describe({ type: "file", path, size, oid: "0", lfs: { oid, size } });
      });
      const from = Number(url.searchParams.get("cursor"));
      url.searchParams.set("cursor", String(from + PAGE));
      // As a mirror does, it names the hub behind it.
      url.hostname = "hub.invalid";
      if (from + PAGE < entries.length) response.setHeader("link", `<${url.href}>; rel="next"`);
      response.end(JSON.stringify(entries.slice(from, from + PAGE)));
    } else if (!url.pathname.startsWith(resolvePath)) {
      response.writeHead(401, { "x-error-code": "RepoNotFound" }).end();
    } else if (hub.token && request.headers.authorization !== `Bearer ${hub.token}`) {
      response.writeHead(401, { "x-error-code": "GatedRepo" }).end();
    } else {
      const location = `${cdn.url}/${url.pathname.slice(resolvePath.length)}`;
      response.writeHead(302, { location }).end();
    }
  });

  function close() {
    for (const { server } of [api, cdn]) server.close().closeAllConnections();
  }
  return Object.assign(hub, { endpoint: api.url, close });
}
