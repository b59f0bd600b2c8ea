"""The group `schedule`: floors and caps that follow the clock.

`cron` says when a cron line fires in a time zone, and `timetable` which of a ScaleSchedule's windows are open. From the
timetables, `policy` computes the intents that one service should have. `intent_controller` writes them, and
`controller` reports on each ScaleSchedule, with the status that `status` builds. The two controllers share `state`.

Everything follows from the present time and the stored intents, never from an event, so a late or restarted controller
reaches the same answer. Each intent expires when its window closes, even if this group is down.
"""
