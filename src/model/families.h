/* Each of these writes a family's steps into the loader's plan, from the embedding to the logits. */
#pragma once

#include "model/mtp.h"

void deepseek2_build(loader *l);
void deepseek4_build(loader *l);
void gemma3_build(loader *l);
void gemma4_build(loader *l);
void glm4moe_build(loader *l);
void glm5_next_build(loader *l);
void gpt_oss_build(loader *l);
void granite_build(loader *l);
void lfm2_build(loader *l);
void llama_build(loader *l);
void mistral3_build(loader *l);
void phi3_build(loader *l);
void qwen2_build(loader *l);
void qwen3_build(loader *l);
void qwen35_build(loader *l);
void qwen4exp_build(loader *l);
