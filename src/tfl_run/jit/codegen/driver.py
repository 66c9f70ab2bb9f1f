"""The native loop that works through a run's launches, and the loop of a helper.

The calling thread leads. It does a launch with one task itself. One with several it offers to all:
it raises the number of tasks on offer, and whoever is free claims the next. So a helper that is
late, or has lost its core, holds nothing up.
"""

from tfl_run.jit.codegen.ir import STACK_ALIGNMENT
from tfl_run.jit.runtime.executable import (
    BUDGET,
    CLAIMED,
    FINISHED,
    FIRST_TASK,
    GIVE_WAY,
    IS_RUNNING,
    LAUNCH_WORDS,
    OFFER,
    OFFERED,
    RESUME,
    SCRATCH,
    SCRATCH_BYTES,
    START,
)

_WORDS = f"""
  %start = getelementptr i64, ptr %table, i64 {START}
  %resume = getelementptr i64, ptr %table, i64 {RESUME}
  %budget = getelementptr i64, ptr %table, i64 {BUDGET}
  %scratch = getelementptr i64, ptr %table, i64 {SCRATCH}
  %scratch_bytes = getelementptr i64, ptr %table, i64 {SCRATCH_BYTES}
  %give_way = getelementptr i64, ptr %table, i64 {GIVE_WAY}
  %claimed = getelementptr i64, ptr %table, i64 {CLAIMED}
  %finished = getelementptr i64, ptr %table, i64 {FINISHED}
  %offered = getelementptr i64, ptr %table, i64 {OFFERED}
  %offer = getelementptr i64, ptr %table, i64 {OFFER}
  %first_task = getelementptr i64, ptr %table, i64 {FIRST_TASK}
  %is_running = getelementptr i64, ptr %table, i64 {IS_RUNNING}
"""

# Claims a task if there is one, and does it. The offer cannot change until that task is finished.
_WORK = """
look:
  %looks = phi i64 [0, %begin], [0, %claim], [0, %work], [%more, %wait], [%more, %rest]
  %task = load atomic i64, ptr %claimed monotonic, align 8
  %end = load atomic i64, ptr %offered acquire, align 8
  %is_free = icmp slt i64 %task, %end
  br i1 %is_free, label %claim, label %idle
claim:
  %after = add i64 %task, 1
  %outcome = cmpxchg ptr %claimed, i64 %task, i64 %after acquire monotonic
  %is_mine = extractvalue {i64, i1} %outcome, 1
  br i1 %is_mine, label %work, label %look
work:
  %job = load ptr, ptr %offer
  %first = load i64, ptr %first_task
  %number = sub i64 %task, %first
  %job.function = load ptr, ptr %job
  %job.arguments.at = getelementptr i64, ptr %job, i64 1
  %job.arguments = load ptr, ptr %job.arguments.at
  %spaces = load ptr, ptr %scratch
  %each = load i64, ptr %scratch_bytes
  %skipped = mul i64 %each, %thread
  %space = getelementptr i8, ptr %spaces, i64 %skipped
  call zeroext i1 %job.function(ptr %table, ptr %job.arguments, i64 %number, ptr %space)
  atomicrmw add ptr %finished, i64 1 release
  br label %look
wait:
  %more = add i64 %looks, 1
  %is_patient = icmp slt i64 %looks, 30000
  br i1 %is_patient, label %look, label %rest
rest:
  %yield = load ptr, ptr %give_way
  call i32 %yield()
  br label %look
"""

LEAD = f"""
define i32 @function(ptr %table) nounwind alignstack({STACK_ALIGNMENT}) {{
entry:
{_WORDS}
  %thread = add i64 0, 0
  %own_space = load ptr, ptr %scratch
  %opening = load ptr, ptr %start
  store i64 50000000, ptr %budget
  br label %next
next:
  %launch = phi ptr [%opening, %entry], [%target, %jump], [%following, %alone], [%following, %idle],
                    [%following, %in_turn]
  %function = load ptr, ptr %launch
  %arguments.at = getelementptr i64, ptr %launch, i64 1
  %tasks.at = getelementptr i64, ptr %launch, i64 2
  %target.at = getelementptr i64, ptr %launch, i64 3
  %following = getelementptr i64, ptr %launch, i64 {LAUNCH_WORDS}
  %arguments = load ptr, ptr %arguments.at
  %tasks = load i64, ptr %tasks.at
  %is_end = icmp eq ptr %function, null
  br i1 %is_end, label %exit, label %choose
choose:
  %is_one = icmp eq i64 %tasks, 1
  br i1 %is_one, label %alone, label %several
alone:
  %jumps = call zeroext i1 %function(ptr %table, ptr %arguments, i64 0, ptr %own_space)
  br i1 %jumps, label %jump, label %next
jump:
  %target = load ptr, ptr %target.at
  br label %next
several:
  %helpers = load i64, ptr %is_running
  %has_help = icmp ne i64 %helpers, 0
  br i1 %has_help, label %begin, label %in_turn
in_turn:
  %turn = phi i64 [0, %several], [%next_turn, %in_turn]
  call zeroext i1 %function(ptr %table, ptr %arguments, i64 %turn, ptr %own_space)
  %next_turn = add i64 %turn, 1
  %has_more = icmp slt i64 %next_turn, %tasks
  br i1 %has_more, label %in_turn, label %next
begin:
  %so_far = load i64, ptr %offered
  %raised = add i64 %so_far, %tasks
  store ptr %launch, ptr %offer
  store i64 %so_far, ptr %first_task
  store atomic i64 %raised, ptr %offered release, align 8
  br label %look
{_WORK}
idle:
  %done = load atomic i64, ptr %finished acquire, align 8
  %is_done = icmp eq i64 %done, %raised
  br i1 %is_done, label %next, label %wait
exit:
  store ptr %following, ptr %resume
  store atomic i64 0, ptr %is_running monotonic, align 8
  %status = trunc i64 %tasks to i32
  ret i32 %status
}}
"""

# A helper also leaves after a long wait, in case an interrupt has kept the leader from starting.
HELP = f"""
define i32 @function(ptr %table, i64 %thread) nounwind alignstack({STACK_ALIGNMENT}) {{
begin:
{_WORDS}
  br label %look
{_WORK}
idle:
  %flag = load atomic i64, ptr %is_running monotonic, align 8
  %is_wanted = icmp ne i64 %flag, 0
  %is_hopeful = icmp slt i64 %looks, 300000
  %stays = and i1 %is_wanted, %is_hopeful
  br i1 %stays, label %wait, label %exit
exit:
  ret i32 0
}}
"""
