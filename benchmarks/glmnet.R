# One timed glmnet fit, for worker.py: Rscript glmnet.R FOLDER ROWS LOSS L2 TOL
suppressMessages(library(glmnet))
args <- commandArgs(trailingOnly = TRUE)
n <- as.integer(args[2]); loss <- args[3]; l2 <- as.numeric(args[4]); tol <- as.numeric(args[5])
read <- function(name) {
  path <- file.path(args[1], name)
  readBin(path, "double", file.size(path) / 8)
}
X <- read("X.bin"); dim(X) <- c(n, length(X) / n); y <- read("y.bin")
family <- c(logistic = "binomial", softmax = "multinomial", squares = "gaussian")[[loss]]
lambda <- if (loss == "squares") l2 / n * sqrt(mean((y - mean(y))^2)) else 2 * l2 / n
start <- Sys.time()
fit <- glmnet(X, y, family, alpha = 0, lambda = lambda, standardize = FALSE, thresh = tol^2, maxit = 1e7)
seconds <- as.numeric(Sys.time() - start, units = "secs")
theta <- coef(fit)
theta <- if (is.list(theta)) sapply(theta, as.numeric) else as.numeric(theta)
cat(sprintf("%.17g", c(seconds, t(theta))))
