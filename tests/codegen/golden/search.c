#define WIDEST 8
#define PHASES 1
#define SIGNALS_SLOT 17
#include "isotach_kernel.h"

static long work(Worker worker) {
  double *top_1 = (double *)ADDRESS(worker, 0L);
  long top_stride1_2 = WHOLE(worker, 2L);
  long top_stride2_3 = WHOLE(worker, 3L);
  long *level_4 = (long *)ADDRESS(worker, 4L);
  long level_stride1_5 = WHOLE(worker, 6L);
  double *height_6 = (double *)ADDRESS(worker, 7L);
  long height_stride1_7 = WHOLE(worker, 9L);
  long height_stride2_8 = WHOLE(worker, 10L);
  long domain_0_9 = WHOLE(worker, 11L);
  long domain_1_10 = WHOLE(worker, 12L);
  long origin_height_0_11 = WHOLE(worker, 13L);
  long origin_height_1_12 = WHOLE(worker, 14L);
  long origin_height_2_13 = WHOLE(worker, 15L);
  long height_size2_14 = WHOLE(worker, 16L);
  long t15 = THREAD(worker);
  long t16 = THREADS(worker);
  long t17 = 1L % t16;
  _Bool t18 = t17 == 0L;
  long t19 = t16 * 8L;
  _Bool t20 = 1L >= t19;
  _Bool t21 = t18 | t20;
  long t22 = domain_1_10 > 1L ? domain_1_10 : 1L;
  long t23 = t22 % t16;
  _Bool t24 = t23 == 0L;
  _Bool t25 = t22 >= t19;
  _Bool t26 = t24 | t25;
  long t27 = t16 / t16;
  long t28 = t27 * t16;
  long t29 = t28 < t22 ? t28 : t22;
  long t30 = t26 ? t29 : t22;
  long t31 = t21 ? 1L : t30;
  long t32 = t31 % t16;
  _Bool t33 = t32 == 0L;
  _Bool t34 = t31 >= t19;
  _Bool t35 = t33 | t34;
  long t36 = domain_0_9 >> 6L;
  long t37 = t36 > 1L ? t36 : 1L;
  long t38 = t28 < t37 ? t28 : t37;
  long t39 = t35 ? 1L : t38;
  long t40 = domain_0_9 > 0L ? domain_0_9 : 0L;
  long t41 = t40 + t39;
  long t42 = t41 + (-1L);
  long t43 = t42 / t39;
  long t44 = t43 + 15L;
  long t45 = t44 >> 4L;
  long t46 = t45 * 16L;
  long t47 = domain_1_10 > 0L ? domain_1_10 : 0L;
  double t48 = (double)t40;
  double t49 = 16.0 * t48;
  double t50 = (double)t47;
  double t51 = t49 * t50;
  double t52 = 0.0 + t51;
  double t53 = 8.0 * t48;
  double t54 = t53 * t50;
  double t55 = t52 + t54;
  _Bool t56 = t55 >= 16000000.0;
  long t57 = t31 * t39;
  long t58 = t57 * t15;
  long t59 = t58 / t16;
  long t60 = t15 + 1L;
  long t61 = t57 * t60;
  long t62 = t61 / t16;
  long t63 = origin_height_1_12 * level_stride1_5;
  long *level_64 = level_4 + origin_height_0_11;
  long *level_65 = level_64 + t63;
  long t66 = origin_height_1_12 * top_stride1_2;
  long t67 = origin_height_2_13 * top_stride2_3;
  double *top_68 = top_1 + origin_height_0_11;
  double *top_69 = top_68 + t66;
  double *top_70 = top_69 + t67;
  long t71 = origin_height_1_12 * height_stride1_7;
  double *height_72 = height_6 + origin_height_0_11;
  double *height_73 = height_72 + t71;
  long t74 = height_size2_14 > 0L ? height_size2_14 : 0L;
  unsigned long t75 = (unsigned long)t74;
  for (long i76 = t59; i76 < t62; i76 += 1L) {
    long t77 = i76 % t39;
    long t78 = t77 * t46;
    long t79 = t77 + 1L;
    long t80 = t79 * t46;
    long t81 = t80 < domain_0_9 ? t80 : domain_0_9;
    long t82 = i76 / t39;
    long t83 = t82 % t31;
    long t84 = domain_1_10 * t83;
    long t85 = t84 / t31;
    long t86 = t83 + 1L;
    long t87 = domain_1_10 * t86;
    long t88 = t87 / t31;
    _Bool t89 = t85 < t88;
    _Bool t90 = t78 < t81;
    _Bool t91 = t89 & t90;
    if (t91) {
      long *level_92 = level_65 + t78;
      long t93 = t81 - t78;
      for (long i94 = 0L; i94 < 1L; i94 += 1L) {
        long t95 = i94 * top_stride2_3;
        double *top_96 = top_70 + t95;
        for (long i97 = t85; i97 < t88; i97 += 1L) {
          if (t90) {
            long t98 = i97 * level_stride1_5;
            long *level_99 = level_92 + t98;
            long t100 = UNALIGNED_HEAD(level_99, t93);
            long t101 = i97 + 1L;
            long t102 = t101 * level_stride1_5;
            long *level_103 = level_65 + t102;
            long t104 = t101 * top_stride1_2;
            double *top_105 = top_96 + t104;
            long t106 = i97 * top_stride1_2;
            double *top_107 = top_96 + t106;
            vdouble t108 = BROADCAST(vdouble, 0.0);
            long t109 = i97 * height_stride1_7;
            double *height_110 = height_73 + t109;
            long *level_111 = level_65 + t98;
            vlong t112 = BROADCAST(vlong, i94);
            vlong t113 = BROADCAST(vlong, origin_height_2_13);
            vulong t114 = BROADCAST(vulong, t75);
            vlong t115 = BROADCAST(vlong, height_stride2_8);
            vlong t116 = BROADCAST(vlong, 1L);
            EACH_VECTOR_TWICE(i117, t78, t81, t100, {
              long t118 = POINTS(i117);
              vmask t119 = FIRST_LANES(t118);
              _Bool t120 = IS_WHOLE(i117);
              vlong t121 = COUNT_FROM(i117);
              if (t56) {
                PREFETCH(level_103, i117);
                PREFETCH(top_105, i117);
              }
              vdouble t122 = LOAD(vdouble, top_107 + i117, t119, t120);
              vmask t123 = COMPARE(vdouble, GT, t122, t108);
              vmask t124 = t119 & t123;
              _Bool t125 = ANY(t124);
              if (t125) {
                long t126 = 1024L;
                vmask t127 = t124;
                for (;;) {
                  vmask t128 = t127;
                  _Bool t129 = ALL(t128);
                  vlong t130 = LOAD(vlong, level_111 + i117, t128, t129);
                  vlong t131 = t130 + t112;
                  vlong t132 = t131 + t113;
                  vulong t133 = CONVERT(vulong, t132);
                  vmask t134 = COMPARE(vulong, GE, t133, t114);
                  vmask t135 = t128 & t134;
                  _Bool t136 = ANY(t135);
                  if (SELDOM(t136)) {
                    return 1L;
                  }
                  vlong t137 = t132 * t115;
                  long t138 = FIRST_OF(t137, t128);
                  vlong t139 = BROADCAST(vlong, t138);
                  vmask t140 = COMPARE(vlong, NE, t137, t139);
                  vmask t141 = t128 & t140;
                  _Bool t142 = ANY(t141);
                  vdouble t143 = BROADCAST(vdouble, 0.0);
                  vdouble t144 = t143;
                  _Bool t145 = !t142;
                  if (t145) {
                    long t146 = i117 + t138;
                    vdouble t147 = LOAD(vdouble, height_110 + t146, t128, t129);
                    t144 = t147;
                  }
                  if (t142) {
                    vlong t148 = t121 + t137;
                    long t149[LANES];
                    SPILL(vlong, t149, t148, t128, t129);
                    vdouble t150 = GATHER(vdouble, height_110, t149);
                    t144 = t150;
                  }
                  vmask t151 = COMPARE(vdouble, LT, t144, t122);
                  vmask t152 = t128 & t151;
                  _Bool t153 = ANY(t152);
                  _Bool t154 = !t153;
                  if (t154) {
                    break;
                  }
                  long t155 = t126;
                  long t156 = t155 - 1L;
                  t126 = t156;
                  _Bool t157 = t156 == 0L;
                  if (SELDOM(t157)) {
                    t126 = 1024L;
                    _Bool t158 = is_interrupted(worker);
                    if (t158) {
                      return (-2L);
                    }
                  }
                  vlong t159 = t130 + t116;
                  _Bool t160 = ALL(t152);
                  STORE(vlong, level_111 + i117, t159, t152, t160);
                  t127 = t152;
                }
              }
            })
          }
        }
      }
    }
  }
  return 0L;
}

static double estimate(Worker worker) {
  long domain_0_161 = WHOLE(worker, 11L);
  long domain_1_162 = WHOLE(worker, 12L);
  long t163 = domain_0_161 > 16L ? domain_0_161 : 16L;
  double t164 = (double)t163;
  double t165 = 13.0 * t164;
  long t166 = domain_1_162 > 0L ? domain_1_162 : 0L;
  double t167 = (double)t166;
  double t168 = t165 * t167;
  double t169 = 0.0 + t168;
  return t169;
}
