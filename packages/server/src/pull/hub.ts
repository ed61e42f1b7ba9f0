// The two calls that `pull` makes to the Hugging Face Hub: listing a repository, and fetching a file.

import type { Response } from "undici";
import { z } from "zod";
import { type Connection, reasonOf } from "./connection.ts";
import { PullError } from "./errors.ts";

export interface RemoteFile {
  /** Relative, with forward slashes, and never leading out of its folder. */
  readonly path: string;
  readonly bytes: number;
  /** Large files have the SHA-256 of their content; small ones only Git's name for it. */
  readonly checksum: { readonly kind: "sha256" | "git-blob"; readonly hex: string };
}

interface HubAccess {
  readonly connection: Connection;
  readonly endpoint: string;
  readonly token?: string | undefined;
  readonly signal?: AbortSignal | undefined;
}

const Entry = z.object({
  type: z.string(),
  path: z.string(),
  size: z.int().nonnegative().default(0),
  oid: z.string().default(""),
  lfs: z.object({ oid: z.string(), size: z.int().nonnegative() }).nullish(),
});

const staysInside = (path: string): boolean =>
  path.split("/").every((part) => !/^\.{0,2}$|[\\:\0]/.test(part));

export class HubRepository {
  readonly #endpoint: string;

  constructor(
    readonly id: string,
    private readonly access: HubAccess,
  ) {
    this.#endpoint = access.endpoint.replace(/\/+$/, "");
    if (!/^https?:\/\//.test(this.#endpoint) || !URL.canParse(this.#endpoint)) {
      throw new PullError("invalid-name", `HF_ENDPOINT is not an HTTP address: ${access.endpoint}`);
    }
    // Checked here because fetch's own complaint would print the token.
    if (access.token && !/^[!-~]+$/.test(access.token)) {
      throw new PullError(
        "denied",
        "HF_TOKEN holds a space or another character that no token has.",
      );
    }
  }

  async list(): Promise<RemoteFile[]> {
    const { listFiles } = await import("@huggingface/hub");
    const repo = { type: "model", name: this.id } as const;
    const entries = listFiles({
      repo,
      recursive: true,
      hubUrl: this.#endpoint,
      fetch: this.#pager(),
    });
    const files: RemoteFile[] = [];
    try {
      for await (const entry of entries) {
        const { type, path, size, oid, lfs } = Entry.parse(entry);
        if (type !== "file" || !staysInside(path)) continue;
        const checksum = { kind: lfs ? "sha256" : "git-blob", hex: lfs?.oid ?? oid } as const;
        files.push({ path, bytes: lfs?.size ?? size, checksum });
      }
    } catch (error) {
      if (error instanceof PullError || this.access.signal?.aborted) throw error;
      const message = `${this.#endpoint} did not answer with a list of files.`;
      throw new PullError("bad-response", message, { cause: error });
    }
    return files;
  }

  /** Takes only the cursor from the link to a next page: a mirror's may name the hub behind it. */
  #pager(): typeof fetch {
    const pages: string[] = [];
    return async (link) => {
      const url = new URL(link as string);
      const page = new URL(url.search, pages[0] ?? url).href;
      if (pages.includes(page)) throw new Error("the pages go round in a circle");
      pages.push(page);
      const response = await this.#get(page, this.id);
      const text = await response.text().catch((error: unknown) => {
        throw this.#unreachable(error);
      });
      return new globalThis.Response(text, { headers: [...response.headers] });
    };
  }

  /** The file's bytes from `start` on, whether or not the server honours ranges. */
  async *read(file: RemoteFile, start: number): AsyncGenerator<Uint8Array> {
    const path = file.path.split("/").map(encodeURIComponent).join("/");
    const response = await this.#get(
      `${this.#endpoint}/${this.id}/resolve/main/${path}`,
      `${file.path} in ${this.id}`,
      { "accept-encoding": "identity", ...(start > 0 && { range: `bytes=${start}-` }) },
    );
    const range = /^bytes (\d+)-/.exec(response.headers.get("content-range") ?? "");
    let unwanted = start - Number(range?.[1] ?? 0);
    try {
      for await (const chunk of (response.body ?? []) as AsyncIterable<Uint8Array>) {
        if (unwanted < chunk.length) yield chunk.subarray(Math.max(unwanted, 0));
        unwanted -= chunk.length;
      }
    } catch (error) {
      throw this.#unreachable(error);
    }
  }

  /** fetch drops the token when a redirect leaves the hub, as those of large files do. */
  async #get(url: string, what: string, headers: Record<string, string> = {}): Promise<Response> {
    const { token, connection } = this.access;
    const authorization = token && { authorization: `Bearer ${token}` };
    const response = await connection
      .get(url, { ...headers, ...authorization })
      .catch((error: unknown) => {
        throw this.#unreachable(error);
      });
    if (response.ok) return response;
    await response.body?.cancel();
    throw this.#refusal(response, what);
  }

  #unreachable(error: unknown): unknown {
    if (this.access.signal?.aborted) return this.access.signal.reason;
    const message = `The connection to ${this.#endpoint} failed (${reasonOf(error)}).`;
    return new PullError("network", message, { cause: error });
  }

  #refusal({ status, headers }: Response, what: string): PullError {
    const code = headers.get("x-error-code");
    const tokenAdvice = this.access.token ? "check that HF_TOKEN gives access" : "set HF_TOKEN";
    if (code === "GatedRepo") {
      const terms = `${this.#endpoint}/${this.id}`;
      return new PullError(
        "denied",
        `${this.id} is gated. Accept its terms at ${terms}, and ${tokenAdvice}.`,
      );
    }
    // Without a token the hub answers 401 for a missing repository too.
    const nameAdvice = `Check the name; if it is private, ${tokenAdvice}.`;
    if (status === 404 || code === "RepoNotFound") {
      return new PullError("not-found", `${what} was not found. ${nameAdvice}`);
    }
    if (status === 401 || status === 403) {
      return new PullError(
        "denied",
        `Access to ${what} was refused (HTTP ${status}). ${nameAdvice}`,
      );
    }
    const mayPass = status === 408 || status === 429 || status >= 500;
    const message = `${this.#endpoint} answered HTTP ${status} for ${what}.`;
    const retryAfterSeconds = secondsUntil(headers.get("retry-after") ?? "");
    return new PullError(mayPass ? "network" : "bad-response", message, { retryAfterSeconds });
  }
}

/** Retry-After is a number of seconds or a date. */
function secondsUntil(retryAfter: string): number {
  if (/^\d+$/.test(retryAfter)) return Number(retryAfter);
  return Math.max(0, Math.ceil((Date.parse(retryAfter) - Date.now()) / 1000)) || 0;
}
