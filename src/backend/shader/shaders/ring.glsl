/* A ring keeps the input of index i in line i % RING_LINES, so taking rows back needs no work. Needs TAPS. */

READS(0, row, rows);
READS(1, span, spans);
WRITES(2, float, ring);

const int RING_LINES = TAPS + MAX_TENTATIVE;

int ring_line(int sequence, int index, int channels)
{
    return sequence * args.ring_size + int(uint(index) % uint(RING_LINES)) * channels;
}

span span_of_row(int row_number, int span_count)
{
    int low = 0, high = span_count - 1;
    while (low < high) {
        int middle = (low + high + 1) / 2;
        if (spans[middle].first <= row_number)
            low = middle;
        else
            high = middle - 1;
    }
    return spans[low];
}
