# One timed run of glmnet or quantreg, for worker.py:
# Rscript peers.R FOLDER ROWS LOSS ALPHA FOLDS TOL LAMBDA...
# It prints the seconds, and writes the intercept and coefficients at each strength to theta.bin.
suppressMessages(library(glmnet))
args <- commandArgs(trailingOnly = TRUE)
n <- as.integer(args[2]); loss <- args[3]; alpha <- as.numeric(args[4])
folds <- as.integer(args[5]); tol <- as.numeric(args[6]); lambda <- as.numeric(args[-(1:6)]) / n
read <- function(name) {
  path <- file.path(args[1], name)
  readBin(path, "double", file.size(path) / 8)
}
X <- read("X.bin"); dim(X) <- c(n, length(X) / n); y <- read("y.bin")
if (loss == "quantile") {
  invisible(loadNamespace("quantreg"))
  for (k in 1:2) time <- system.time(fit <- quantreg::rq.fit.fnb(cbind(1, X), y, 0.8, eps = tol))
  writeBin(as.numeric(fit$coefficients), file.path(args[1], "theta.bin"))
  cat(time[["elapsed"]])
  quit()
}
family <- c(logistic = "binomial", softmax = "multinomial", squares = "gaussian")[[loss]]
if (loss == "squares") lambda <- lambda / 2
if (alpha == 0) lambda <- 2 * lambda * if (loss == "squares") sqrt(mean((y - mean(y))^2)) else 1
run <- function(method, ...) {
  method(X, y, family = family, alpha = alpha, lambda = lambda, standardize = FALSE,
         thresh = tol^2, maxit = 1e7, ...)
}
timed <- function() {
  invisible(gc())
  start <- Sys.time()
  fit <<- if (folds) run(cv.glmnet, foldid = (seq_len(n) - 1) %% folds + 1)$glmnet.fit else run(glmnet)
  as.numeric(Sys.time() - start, units = "secs")
}
seconds <- timed()
if (seconds < 1) seconds <- timed()  # a first call also loads code and maps memory
theta <- coef(fit)
theta <- unlist(lapply(if (is.list(theta)) theta else list(theta), as.numeric), use.names = FALSE)
writeBin(theta, file.path(args[1], "theta.bin"))
cat(seconds)
