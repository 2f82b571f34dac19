/* Which of a few rows' choices a workgroup takes. GROUP.y is a choice, and row r's i-th has the number r * USED + i.
 * Of the choices that name one expert, every ROWS-th does the work for itself and those that follow.
 * The includer declares own_choices[ROWS], which is shared, and own_count. */

shared uint sharing_rows; /* a bit for each */
shared int sharing_choices[32];

int expert_of(int choice)
{
    return int(routes[args.side_offset + choice / CHOICES * args.side_pitch + choice % CHOICES]);
}

/* False if another workgroup has this choice. */
bool gather_choices(int expert)
{
    if (THREAD == 0)
        sharing_rows = 0;
    barrier();
    for (int choice = THREAD; choice < args.rows * USED; choice += THREADS) {
        if (expert_of(choice) == expert) {
            sharing_choices[choice / CHOICES] = choice;
            atomicOr(sharing_rows, 1u << choice / CHOICES);
        }
    }
    barrier();
    uint earlier = (1u << GROUP.y / CHOICES) - 1, later = sharing_rows & ~earlier;
    own_count = min(bitCount(later), ROWS);
    if (THREAD < 32 && (later >> THREAD & 1) != 0) {
        int place = bitCount(later & (1u << THREAD) - 1);
        if (place < ROWS)
            own_choices[place] = sharing_choices[THREAD];
    }
    barrier();
    return bitCount(sharing_rows & earlier) % ROWS == 0;
}
