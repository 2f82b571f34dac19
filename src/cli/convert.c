#include "cli/commands.h"

#include "base/common.h"
#include "base/log.h"
#include "cli/console.h"

bool run_convert(settings *s, error *err)
{
    hearth_convert_options options = {
        .size = sizeof options,
        .input = s->operands[0],
        .output = s->operands[1],
        .type = s->operands[2],
        .threads = MAX(0, s->model.threads),
        .progress = console_progress,
    };
    if (!hearth_convert(&options, err))
        return false;
    log_line(LOG_INFO, "wrote %s", options.output);
    return true;
}
