// pictures MODEL PROJECTOR OUT TEXT PICTURE...
//
// Has llama.cpp read TEXT, in which each <__media__> stands for the next picture. It writes the
// encoder's rows to OUT.rows, and the logits of the text after the last picture to OUT.logits, as
// floats. It prints how many milliseconds each picture took to encode.
//
// If there is an OUT.given, the language model reads those rows instead. Each half is then judged
// alone, and the encoder's rounding cannot flip a choice of experts or of blocks.

#include <chrono>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <string>
#include <vector>

#include "common.h"
#include "mtmd-helper.h"
#include "mtmd.h"

namespace {

float* encode(mtmd_context* encoder, const mtmd_input_chunk* picture) {
  const auto start = std::chrono::steady_clock::now();
  require(mtmd_encode_chunk(encoder, picture) == 0, "encode a picture");
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  printf("%f\n", time.count());
  return mtmd_get_output_embd(encoder);
}

void writeLogits(std::ofstream& file, llama_context* context, const mtmd_input_chunk* text,
                 llama_pos position) {
  size_t count = 0;
  const llama_token* tokens = mtmd_input_chunk_get_tokens_text(text, &count);
  llama_batch batch = llama_batch_init(count, 0, 1);
  batch.n_tokens = count;
  for (size_t i = 0; i < count; ++i) {
    batch.token[i] = tokens[i], batch.pos[i] = position + i, batch.logits[i] = true;
    batch.n_seq_id[i] = 1, batch.seq_id[i][0] = 0;
  }
  require(llama_decode(context, batch) == 0, "read the last text");
  const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
  append(file, llama_get_logits(context), count * vocabulary);
}

}  // namespace

int main(int count, char** words) {
  require(count > 5, "start without a picture");
  llama_backend_init();
  llama_model* model = llama_model_load_from_file(words[1], llama_model_default_params());
  require(model, "load the model");
  llama_context* context = llama_init_from_model(model, exactContext());
  mtmd_context* encoder = mtmd_init_from_file(words[2], model, mtmd_context_params_default());
  require(context && encoder, "load the projector");

  std::vector<const mtmd_bitmap*> pictures;
  for (int i = 5; i < count; ++i) {
    const mtmd_helper_init_opt options = mtmd_helper_init_opt_default();
    pictures.push_back(mtmd_helper_bitmap_init_from_file(encoder, words[i], false, options).bitmap);
    require(pictures.back(), "read a picture");
  }
  const mtmd_input_text text{words[4], strlen(words[4]), true, true};
  mtmd_input_chunks* chunks = mtmd_input_chunks_init();
  require(mtmd_tokenize(encoder, chunks, &text, pictures.data(), pictures.size()) == 0, "tokenize");

  const std::string out = words[3];
  std::ofstream rows(out + ".rows", std::ios::binary), logits(out + ".logits", std::ios::binary);
  std::ifstream given(out + ".given", std::ios::binary);
  const size_t last = mtmd_input_chunks_size(chunks) - 1;
  llama_pos at = 0;
  for (size_t i = 0; i < last; ++i) {
    const mtmd_input_chunk* chunk = mtmd_input_chunks_get(chunks, i);
    if (mtmd_input_chunk_get_type(chunk) == MTMD_INPUT_CHUNK_TYPE_TEXT) {
      require(!mtmd_helper_eval_chunk_single(encoder, context, chunk, at, 0, kBatch, false, &at),
              "read text");
      continue;
    }
    float* encoded = encode(encoder, chunk);
    const size_t entries = mtmd_input_chunk_get_n_tokens(chunk) * llama_model_n_embd(model);
    append(rows, encoded, entries);
    given.read(reinterpret_cast<char*>(encoded), entries * sizeof(float));
    require(!mtmd_helper_decode_image_chunk(encoder, context, chunk, encoded, at, 0, kBatch, &at,
                                            nullptr, nullptr),
            "read a picture's rows");
  }
  writeLogits(logits, context, mtmd_input_chunks_get(chunks, last), at);
}
