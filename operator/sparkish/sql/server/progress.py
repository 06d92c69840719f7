"""The progress reports that a client's progress bar and `registerProgressHandler` receive."""

from pyspark.sql.connect import proto

from sparkish.api.context import SparkContext


def build_progress(context: SparkContext, job_group: str) -> proto.ExecutePlanResponse.ExecutionProgress:
    """Describe the submitted stages of the jobs in `job_group`."""
    tracker = context.statusTracker()
    jobs = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(job_group)))
    stage_ids = sorted({stage_id for job in jobs for stage_id in job.stageIds})
    progress = proto.ExecutePlanResponse.ExecutionProgress()
    for stage in filter(None, map(tracker.getStageInfo, stage_ids)):
        progress.num_inflight_tasks += stage.numActiveTasks
        progress.stages.add(
            stage_id=stage.stageId,
            num_tasks=stage.numTasks,
            num_completed_tasks=stage.numCompletedTasks,
            done=stage.numCompletedTasks >= stage.numTasks,
        )
    return progress
