// A template may drop or move messages, so each image passes through it as a numbered mark.

import { PICTURE_MARKERS } from "../../model/picture.ts";
import type { ImagePart } from "../conversation.ts";

export class ImageMarks {
  private readonly marked: ImagePart[] = [];

  readonly mark = (image: ImagePart): string => `\uFDD3${this.marked.push(image) - 1}\uFDD3`;

  /** Puts the model's markers in place of the marks, and lists their images. */
  resolve(rendered: string): { text: string; images: ImagePart[] } {
    const images: ImagePart[] = [];
    const text = rendered.replace(/\uFDD3(\d+)\uFDD3/g, (_, index: string) => {
      images.push(this.marked[Number(index)]);
      return PICTURE_MARKERS.join("");
    });
    return { text, images };
  }
}
