"""The sections of `python -m bench`. Each measures one thing and adds its table to the report."""

from bench.sections import (
    generation,
    kernels,
    many_cores,
    new_process,
    sessions,
    threads,
    whole_jobs,
)

SECTIONS = {
    "roof": whole_jobs.roof,
    "jobs": whole_jobs.jobs,
    "kernels": kernels.kernels,
    "drift": generation.beside_probe,
    "position": generation.late_position,
    "prompts": generation.many_prompts,
    "drafting": generation.drafting,
    "sampling": generation.sampling,
    "sessions": sessions.sessions,
    "scaling": threads.second_thread,
    "cores": many_cores.many_cores,
    "contention": threads.contention,
    "memory": new_process.memory,
    "startup": new_process.first_token,
}
