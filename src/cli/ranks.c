#include "cli/commands.h"

#include "base/log.h"
#include "base/machine.h"
#include "base/process.h"
#include "cli/setup.h"

/* A launcher passes Ctrl-C on to every rank. The others stay, so that rank 0 can still save its conversations. */
static bool follow(settings *s, error *err)
{
    bool names_model = s->model.path || s->fetch.name;
    if (!complete_model_options(s, err) || (names_model && !locate_model(s, err)))
        return false;
    interrupt_catch(CATCH_CTRL_C_AND_TERMINATE);
    s->model.progress = NULL;
    return hearth_cluster_follow(s->model.cluster, &s->model, err);
}

bool run_with_ranks(const command *c, settings *s, error *err)
{
    s->cluster.size = sizeof s->cluster;
    if ((c->bit & COMMANDS_THAT_RUN) && !hearth_cluster_join(&s->cluster, &s->model.cluster, err))
        return false;
    hearth_cluster *ranks = s->model.cluster;
    if (!ranks && s->cluster.timeout_seconds > 0)
        log_line(LOG_NOTICE, "--rank-timeout has no effect without mpirun");
    if (ranks && s->model.threads <= 0 && machine_survey("").cores == 1)
        log_line(LOG_NOTICE, "rank %d has one core; if its machine has more, give mpirun --bind-to none",
                 hearth_cluster_rank(ranks));
    bool ok = hearth_cluster_rank(ranks) ? follow(s, err) : c->run(s, err);
    if (!s->leaves_work)
        hearth_cluster_leave(ranks);
    return ok;
}
