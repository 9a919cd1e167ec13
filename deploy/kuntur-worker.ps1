# Has Windows start a worker at boot, under an account that has joined its pool already.
# Run it as an administrator: .\kuntur-worker.ps1 -Python C:\Kuntur\Scripts\python.exe
param([Parameter(Mandatory)] [string] $Python, [string] $Flags = "")

$account = Get-Credential -Message "The account under which jobs are to run"
$action = New-ScheduledTaskAction -Execute $Python -Argument "-P -m kuntur worker --quiet $Flags"
# The second trigger starts a worker that has died. While one is running, it does nothing.
$triggers = @(
    New-ScheduledTaskTrigger -AtStartup
    New-ScheduledTaskTrigger -Once -At (Get-Date) -RepetitionInterval (New-TimeSpan -Minutes 1)
)
# By default a task is ended after three days, and when the machine goes on battery.
$settings = New-ScheduledTaskSettingsSet -ExecutionTimeLimit 0 -MultipleInstances IgnoreNew -Priority 5 `
    -AllowStartIfOnBatteries -DontStopIfGoingOnBatteries -StartWhenAvailable
Register-ScheduledTask -TaskName Kuntur -Action $action -Trigger $triggers -Settings $settings `
    -User $account.UserName -Password $account.GetNetworkCredential().Password
