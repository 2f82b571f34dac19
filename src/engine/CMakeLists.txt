hearth_module(engine hearth_experts hearth_state hearth_sample hearth_draft hearth_backend hearth_model hearth_media hearth_reply hearth_hub
    hearth_cluster)
