// The few calls of llama.cpp that the benchmark makes, without its structures, which change with each release.

#include <stdlib.h>

#include "ggml-cpu.h"
#include "llama.h"

typedef struct {
    struct llama_model *model;
    struct llama_context *context;
    struct llama_batch_ext *batch;
    struct ggml_threadpool *pool;
} Decoder;

static void ignore_log(enum ggml_log_level level, const char *text, void *data) {}

static void start(void) {
    llama_log_set(ignore_log, NULL);
    llama_backend_init();
}

int quantize(const char *from, const char *to, int file_type) {
    start();
    llama_model_quantize_params params = llama_model_quantize_default_params();
    params.ftype = file_type;
    return llama_model_quantize(from, to, &params);
}

void close_decoder(Decoder *decoder) {
    if (decoder->batch) llama_batch_ext_free(decoder->batch);
    llama_free(decoder->context);
    ggml_threadpool_free(decoder->pool);
    llama_model_free(decoder->model);
    free(decoder);
}

// With llama-bench's settings.
Decoder *open_decoder(const char *path, int length, int threads, bool has_flash_attention) {
    start();
    Decoder *decoder = calloc(1, sizeof(Decoder));
    if (!decoder) return NULL;
    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = length;
    params.n_threads = params.n_threads_batch = threads;
    params.flash_attn_type = has_flash_attention ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    struct ggml_threadpool_params pool_params = ggml_threadpool_params_default(threads);
    if ((decoder->model = llama_model_load_from_file(path, llama_model_default_params())) &&
        (decoder->context = llama_init_from_model(decoder->model, params)) &&
        (decoder->batch = llama_batch_ext_init(decoder->context)) &&
        (decoder->pool = ggml_threadpool_new(&pool_params))) {
        llama_attach_threadpool(decoder->context, decoder->pool, NULL);
        return decoder;
    }
    close_decoder(decoder);
    return NULL;
}

// Puts the tokens at `first` and after, and gives the logits after the last. At 0 it starts a new sequence.
const float *feed(Decoder *decoder, const llama_token *tokens, int count, llama_pos first) {
    if (!first) llama_memory_clear(llama_get_memory(decoder->context), false);
    llama_batch_ext_clear(decoder->batch);
    for (llama_pos position = first; position < first + count; position++) {
        int index = llama_batch_ext_add_token(decoder->batch, 0, tokens[position - first]);
        if (index < 0 || !llama_batch_ext_set_pos(decoder->batch, index, &position)) return NULL;
    }
    llama_batch_ext_set_output_logits(decoder->batch, count - 1, true);
    if (llama_process(decoder->context, LLAMA_PROCESS_TYPE_DECODE, decoder->batch)) return NULL;
    return llama_get_logits_ith(decoder->context, -1);
}
