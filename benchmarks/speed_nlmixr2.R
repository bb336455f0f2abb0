# Fit one study with nlmixr2, and print its CPU seconds and its typical values as the last line.
#
#     Rscript speed_nlmixr2.R STUDY FORM METHOD DATA.csv
#
# The models and guesses are those of speed_equations.py. Loading the packages is not timed, and compiling is.

suppressMessages(library(nlmixr2))
arguments <- commandArgs(trailingOnly = TRUE)
study <- arguments[1]
form <- arguments[2]
method <- arguments[3]
data <- read.csv(arguments[4])
rxode2::setRxThreads(1)

guesses <- list(
  theophylline = "tka <- log(1); tcl <- log(1); tv <- log(10); eka ~ 0.09; ecl ~ 0.09; ev ~ 0.09; s <- 1",
  phenobarbital = "tcl <- log(0.01); tv <- log(2); apgar <- 0.01; ecl ~ 0.09; ev ~ 0.09; s <- 0.2",
  saturable = "tvm <- log(3000); tkm <- log(100); tv <- log(30); evm ~ 0.09; ekm ~ 0.09; ev ~ 0.09; s <- 0.3"
)
parameters <- list(
  theophylline = "ka <- exp(tka + eka); cl <- exp(tcl + ecl); v <- exp(tv + ev)",
  phenobarbital = "a <- exp(tcl + ecl); b <- exp(tv + ev); cl <- a * WT; v <- b * WT * (1 + apgar * (APGR < 5))",
  saturable = "vm <- exp(tvm + evm); km <- exp(tkm + ekm); v <- exp(tv + ev)"
)
rates <- list(
  theophylline = "d/dt(gut) <- -ka * gut; d/dt(central) <- ka * gut - cl / v * central",
  phenobarbital = "d/dt(central) <- -cl / v * central",
  saturable = "d/dt(central) <- -vm * central / v / (km + central / v)"
)
noises <- list(theophylline = "add(s)", phenobarbital = "prop(s)", saturable = "lnorm(s)")
level <- if (form == "closed") "cp <- linCmt()" else paste(rates[[study]], "; cp <- central / v")
model <- eval(parse(text = gsub(";", "\n", sprintf(
  "function() { ini({ %s }); model({ %s; %s; cp ~ %s }) }",
  guesses[[study]], parameters[[study]], level, noises[[study]]
)), keep.source = TRUE))

# No tables of residuals, which popfield's fit does not make either.
control <- list(print = 0, calcTables = FALSE)
spent <- system.time(fit <- suppressMessages(nlmixr2(model, data, est = method, control = control)))
typical <- fit$theta[startsWith(names(fit$theta), "t")]
cat(sprintf(
  '\n{"seconds": %g, "estimates": {%s}}\n',
  sum(spent[c("user.self", "sys.self", "user.child", "sys.child")]),
  paste(sprintf('"%s": %g', substring(names(typical), 2), exp(typical)), collapse = ", ")
))
