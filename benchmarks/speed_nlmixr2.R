# One first fit by nlmixr2, for speed_nlmixr2.py: Rscript speed_nlmixr2.R STUDY METHOD TABLE.csv
# It prints the CPU seconds, those of the C compiler included, and then the estimates.
suppressPackageStartupMessages(library(nlmixr2))
rxode2::setRxThreads(1)
data.table::setDTthreads(1)
arguments <- commandArgs(trailingOnly = TRUE)

# Linear models use linCmt(), nlmixr2's closed form.
theophylline <- function() {
  ini({
    log_ka <- log(1); log_cl <- log(1); log_v <- log(10)
    eta_ka ~ 0.09; eta_cl ~ 0.09; eta_v ~ 0.09
    noise <- 1
  })
  model({
    ka <- exp(log_ka + eta_ka)
    cl <- exp(log_cl + eta_cl)
    v <- exp(log_v + eta_v)
    linCmt() ~ add(noise)
  })
}

phenobarbital <- function() {
  ini({
    log_cl <- log(0.01); log_v <- log(2); apgar <- 0.01
    eta_cl ~ 0.09; eta_v ~ 0.09
    noise <- 0.2
  })
  model({
    cl <- exp(log_cl + eta_cl) * WT
    v <- exp(log_v + eta_v) * WT * (1 + apgar * (APGR < 5))
    linCmt() ~ prop(noise)
  })
}

saturable <- function() {
  ini({
    log_v <- log(30); log_vm <- log(3000); log_km <- log(100)
    eta_v ~ 0.09; eta_vm ~ 0.09; eta_km ~ 0.09
    noise <- 0.3
  })
  model({
    v <- exp(log_v + eta_v)
    vm <- exp(log_vm + eta_vm)
    km <- exp(log_km + eta_km)
    conc <- amount / v
    d/dt(amount) <- -vm * conc / (km + conc)
    conc ~ lnorm(noise)
  })
}

table <- read.csv(arguments[3])
control <- list(print = 0, calcTables = FALSE)
start <- proc.time()
fit <- suppressMessages(suppressWarnings(nlmixr2(get(arguments[1]), table, est = arguments[2], control = control)))
spent <- proc.time() - start
cat("\nseconds", sum(spent[c("user.self", "sys.self", "user.child", "sys.child")]), "\n")
for (name in grep("^log_", names(fit$theta), value = TRUE)) cat("estimate", sub("log_", "", name), exp(fit$theta[[name]]), "\n")
cat("version", format(packageVersion("nlmixr2")), "\n")
