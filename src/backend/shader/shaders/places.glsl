/* Where a token's cell is, or that of the block that it ends. */

struct cell_place {
    int bank, page_at, cell;
};

cell_place place_in_page(page_args cache, int page, int cells, int token)
{
    int bank = int(uint(page) / uint(cache.pages_per_bank));
    return cell_place(bank, (page - bank * cache.pages_per_bank) * cache.page_size,
                      (token & PAGE_CELLS - 1) * cells / PAGE_CELLS);
}
