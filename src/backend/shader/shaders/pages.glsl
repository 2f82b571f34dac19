/* Where attention finds the runs of a page. */
#include "cells.glsl"

#ifdef LISTS_CELLS
CONSTANT(CONSTANT_SUMMARY_TYPE, SUMMARY_TYPE);
CONSTANT(CONSTANT_SUMMARY_CELLS, SUMMARY_CELLS); /* 0 without a summary */
CONSTANT(CONSTANT_SUMMARY_BANK, SUMMARY_BANK);   /* its first */

/* Each cell has its own page, so this is the first page of the cache (0) or of the summary (1). */
run key_run(int page, int head)
{
    bool of_summary = SUMMARY_CELLS != 0 && page != 0;
    return run(of_summary ? SUMMARY_BANK : 0, head * args.key_run, of_summary ? SUMMARY_TYPE : KEY_TYPE, KEY_PIECES,
               true, of_summary ? SUMMARY_CELLS : PAGE_CELLS);
}
#else
run key_run(int page, int head)
{
    int bank = int(uint(page) / uint(args.pages_per_bank));
    int at = (page - bank * args.pages_per_bank) * args.page_size + head * args.key_run;
    return run(bank, at, KEY_TYPE, KEY_PIECES, true, PAGE_CELLS);
}
#endif

run value_run(int page, int head)
{
    if (LATENT != 0)
        return key_run(page, head);
    run after_keys = key_run(page, args.cache_heads);
    return run(after_keys.bank, after_keys.at + head * args.value_run, VALUE_TYPE, VALUE_PIECES, false, PAGE_CELLS);
}
